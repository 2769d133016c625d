"""Runs LLVM's LNT, the most similar result store, on loopback in its own environment."""

import http.client
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from bench.loopback import free_port, is_listening
from bench.postgres import new_database, postgres_server

PACKAGES = ("llvm-lnt==0.4.21", "gunicorn", "psycopg2-binary")
_TOKEN = "bench"
_SUITE = {
    "format_version": "2",
    "name": "inference",
    "metrics": [{"name": "latency", "type": "Real", "unit": "ms"}],
    "run_fields": [{"name": "llvm_project_revision", "order": True}],
    "machine_fields": [{"name": "hardware"}],
}


def _programs() -> Path:
    """Installs LNT if it is not there yet, and returns the folder of its programs."""
    folder = Path(sys.prefix, "others/lnt")
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *PACKAGES], check=True)
        (folder / "ready").touch()
    return folder / "bin"


class Lnt:
    def __init__(self, port: int) -> None:
        self.port, self._revisions = port, count(1)

    def body(self, runs_ms: list[list[float]]) -> bytes:
        """Returns a report of one run, with a test for each list of samples."""
        times = {"start_time": "2026-01-01T00:00:00", "end_time": "2026-01-01T00:01:00"}
        report = {
            "format_version": "2",
            "machine": {"name": "bench"},
            "run": {**times, "llvm_project_revision": str(next(self._revisions))},
            "tests": [{"name": f"test{i}", "latency": run_ms} for i, run_ms in enumerate(runs_ms)],
        }
        return json.dumps(report).encode()

    def post(self, body: bytes) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        route = "/api/db_default/v4/inference/runs?ignore_regressions=1"
        connection.request(
            "POST", route, body, {"AuthToken": _TOKEN, "Content-Type": "application/json"}
        )
        reply = connection.getresponse()
        text = reply.read()
        connection.close()
        # LNT reports success by redirecting to the run.
        if reply.status != http.HTTPStatus.MOVED_PERMANENTLY:
            raise SystemExit(f"LNT answered {reply.status}: {text[:500]!r}")


@contextmanager
def running_lnt(database: str) -> Iterator[Lnt]:
    programs, port = _programs(), free_port()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), "lnt")
        create = [programs / "lnt", "create", folder, "--api-auth-token", _TOKEN]
        if database == "PostgreSQL":
            new_database(server_url := stack.enter_context(postgres_server()), "lnt")
            address = server_url.replace("postgres:", "postgresql:")
            create += ["--db-dir", address, "--default-db", "lnt"]
        subprocess.run(list(map(str, create)), check=True, capture_output=True)
        # JSON is YAML too.
        (folder / "schemas/inference.yaml").write_text(json.dumps(_SUITE))
        shutil.copy(folder / "lnt.wsgi", folder / "lnt_wsgi.py")
        options = ["--chdir", str(folder), "--bind", f"127.0.0.1:{port}", "--timeout", "600"]
        command = [str(programs / "gunicorn"), *options, "lnt_wsgi:application"]
        server = stack.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        stack.callback(server.terminate)
        while server.poll() is None and not is_listening(port):
            time.sleep(0.1)
        yield Lnt(port)
