"""Measures the time and peak memory of `import_results` on large tables, against their limits.

Every row is a series of its own, among 2,000 new models and 1,000 new kinds of hardware.
"""

import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import openpyxl

LIMIT_ROWS, LIMIT_S, LIMIT_MB = 100_000, 60, 500
_PROGRAM = str(Path(sys.executable).with_name("paretoboard"))


def _rows(count: int) -> Iterator[list[object]]:
    rng = random.Random(0)
    yield [
        *("model", "hardware", "shape", "runtime", "runtime_version", "precision", "batch"),
        *("latency_mean_ms", "latency_p50_ms", "latency_p99_ms", "power_w", "date"),
    ]
    for index in range(count):
        mean_ms = round(rng.uniform(1, 200), 4)
        yield [
            *(f"Net {index % 2000}", f"Board {rng.randrange(1000)}", "3x224x224", "onnxruntime"),
            *("1.20.1", rng.choice(["fp32", "fp16", "int8"]), 1 + index // 2000, mean_ms),
            *(round(mean_ms * 0.9, 4), round(mean_ms * 1.4, 4), rng.randrange(5, 300)),
            f"2025-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}",
        ]


def write_table(path: Path, count: int) -> None:
    if path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(_rows(count))
        return
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Results")
    for row in _rows(count):
        sheet.append(row)
    book.save(path)


def _report(label: str, path: Path, env: dict[str, str], expected: str, *flags: str) -> None:
    command, start_s = [_PROGRAM, "import_results", str(path), *flags], time.monotonic()
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        # A dry run's JSON is dropped. It would enlarge this process, and so the next child's peak.
        output = "".join(line for line in process.stdout or () if not line.startswith(" "))
        usage = os.wait4(process.pid, 0)[2]
    took_s = time.monotonic() - start_s
    if expected not in output:
        raise SystemExit(f"The import did not say {expected!r}: {output[-500:]}")
    # macOS counts bytes, and Linux KiB.
    peak_mb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(
        f"{label}: {took_s:.1f} s ({took_s / LIMIT_S:.2f} of {LIMIT_S} s), "
        f"{peak_mb:.0f} MB ({peak_mb / LIMIT_MB:.2f} of {LIMIT_MB} MB)",
        flush=True,
    )


def main() -> None:
    for suffix in ("csv", "xlsx"):
        for count in (LIMIT_ROWS // 4, LIMIT_ROWS):
            with tempfile.TemporaryDirectory() as home:
                env = os.environ | {"PARETOBOARD_HOME": home}
                env |= {"DATABASE_URL": "", "CELERY_BROKER_URL": ""}
                # This sets the site up, which must not be part of the timing.
                subprocess.check_output([_PROGRAM, "create_token", "bench"], env=env)
                write_table(path := Path(home, f"results.{suffix}"), count)
                label = f"{count:,} rows of {suffix}"
                _report(f"{label}, dry run", path, env, f"{count} would be added", "--dry-run")
                _report(label, path, env, f"{count} added")
                _report("  the same file again", path, env, f"{count} stored already")
