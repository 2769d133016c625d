"""How long a warm server takes over a chart's PDF, as a share of the time it is allowed."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from statistics import median

ROUNDS = 20
ALLOWED_S = 1
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _fetch_s(url: str) -> float:
    start_s = time.monotonic()
    content = _DIRECT.open(url).read()
    took_s = time.monotonic() - start_s
    if not content.startswith(b"%PDF"):
        raise SystemExit(f"{url} gave no PDF.")
    return took_s


def _report(site_url: str) -> None:
    url = f"{site_url}api/v1/pareto/?model=resnet50"
    print(f"{len(json.load(_DIRECT.open(url))['points'])} points")
    print(f"the first PDF, in an empty data folder: {_fetch_s(f'{url}&format=pdf'):.2f} s")
    for width in (1, 2):
        times_s = [_fetch_s(f"{url}&format=pdf&width={width}") for _ in range(ROUNDS)]
        print(
            f"width {width}: median {median(times_s):.2f} s, slowest {max(times_s):.2f} s, "
            f"{max(times_s) / ALLOWED_S:.2f} of the {ALLOWED_S} s allowed"
        )


def main() -> None:
    command = [str(Path(sys.executable).with_name("paretoboard")), "serve", "--port", "0"]
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(
            command,
            env=os.environ | {"PARETOBOARD_HOME": home, "DATABASE_URL": ""},
            stdout=subprocess.PIPE,
            text=True,
        ) as server,
    ):
        try:
            for line in server.stdout or []:
                if found := re.match(r"Paretoboard is at (\S+)", line):
                    _report(found[1])
                    return
        finally:
            server.terminate()
    raise SystemExit("The site did not start.")
