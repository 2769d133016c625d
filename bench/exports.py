"""Times a chart's PDF on a warm server, and compares that with the time it is allowed."""

import json
import time
from statistics import median

from bench.site import DIRECT, site_with

ROUNDS = 20
ALLOWED_S = 1


def _fetch_s(url: str) -> float:
    start_s = time.monotonic()
    content = DIRECT.open(url).read()
    took_s = time.monotonic() - start_s
    if not content.startswith(b"%PDF"):
        raise SystemExit(f"{url} gave no PDF.")
    return took_s


def _report(site_url: str) -> None:
    url = f"{site_url}/api/v1/pareto/?model=resnet50"
    print(f"{len(json.load(DIRECT.open(url))['points'])} points")
    print(f"the first PDF, in an empty data folder: {_fetch_s(f'{url}&format=pdf'):.2f} s")
    for width in (1, 2):
        # Each has another price for electricity, so that none comes from the cache.
        queries = (f"format=pdf&width={width}&usd_per_kwh={n + 1}" for n in range(ROUNDS))
        times_s = [_fetch_s(f"{url}&{query}") for query in queries]
        print(
            f"width {width}: median {median(times_s):.2f} s, slowest {max(times_s):.2f} s, "
            f"{max(times_s) / ALLOWED_S:.2f} of the {ALLOWED_S} s allowed"
        )


def main() -> None:
    with site_with([]) as url:
        _report(url)
