"""Times the demo from an empty data folder, and compares that with the time it is allowed."""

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

ROUNDS = 3
ALLOWED_S = {"the chart page answers": 15, "this machine is on the chart": 120}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def time_demo_s() -> list[float]:
    """Runs the demo once, and returns the time until each milestone in ALLOWED_S."""
    command = [str(Path(sys.executable).with_name("paretoboard")), "demo", "--no-browser"]
    milestones_s = []
    with tempfile.TemporaryDirectory() as home:
        start_s = time.monotonic()
        with subprocess.Popen(
            [*command, "--port", "0"],
            env=os.environ | {"PARETOBOARD_HOME": home, "DATABASE_URL": ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as demo:
            try:
                for line in demo.stdout or []:
                    if match := re.match(r"Paretoboard is at (\S+)", line):
                        url = match[1]
                        _DIRECT.open(url).read()
                        milestones_s.append(time.monotonic() - start_s)
                    elif "is on the chart" in line or "failed" in line:
                        chart = json.load(_DIRECT.open(f"{url}api/v1/pareto/?origin=measured"))
                        if len(chart["points"]) == 2:
                            return [*milestones_s, time.monotonic() - start_s]
                        break
            finally:
                demo.terminate()
    raise SystemExit("The demo did not put two points on the chart. Run `make demo` to see why.")


def main() -> None:
    rounds_s = [time_demo_s() for _ in range(ROUNDS)]
    for index, (what, allowed_s) in enumerate(ALLOWED_S.items()):
        took_s = median(milestones_s[index] for milestones_s in rounds_s)
        print(f"{what}: {took_s:.1f} s, {took_s / allowed_s:.2f} of the {allowed_s} s allowed")
