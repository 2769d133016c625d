"""A throwaway site on SQLite, for the benchmarks that go through HTTP."""

import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_PROGRAM = str(Path(sys.executable).with_name("paretoboard"))
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _upload(url: str, env: dict[str, str], results: list[dict[str, Any]]) -> None:
    token = subprocess.check_output([_PROGRAM, "create_token", "bench"], env=env, text=True).strip()
    body, headers = json.dumps(results).encode(), {"Authorization": f"Token {token}"}
    DIRECT.open(urllib.request.Request(f"{url}/api/v1/results/", body, headers)).close()


@contextmanager
def site_with(results: list[dict[str, Any]]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"PARETOBOARD_HOME": home, "DATABASE_URL": "", "CELERY_BROKER_URL": ""}
        command = [_PROGRAM, "serve", "--port", "0"]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                said = (re.search(r"is at (http\S+)/", line) for line in server.stdout or [])
                if (found := next(filter(None, said), None)) is None:
                    raise SystemExit("The site did not start.")
                url = found[1]
                if results:
                    _upload(url, env, results)
                yield url
            finally:
                server.terminate()
