"""Measures how much sixty visitors who ask for PDFs slow a runner's uploads and heartbeats.

Each visitor has an address of its own and asks again as soon as it is answered, without heeding
Retry-After. No two requests are for the same figure, so the cache is no help.
"""

import itertools
import json
import random
import time
import urllib.error
import urllib.request
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median, quantiles
from threading import Event

from bench.site import DATABASES, DIRECT, Site, empty_site
from bench.synthetic import HARDWARE, made_up_result, made_up_samples_ms
from runners.uploads.client import Client

VISITORS = 60
QUIET_S, LOADED_S = 5, 14
TARGET_RATIO = 2
MODEL = "resnet18"
Requests = dict[str, Callable[[], object]]


def _runner_requests(site: Site) -> Requests:
    """Starts a job, and returns the two requests that its agent would send."""
    token = site.token("bench", "--staff")
    client = Client(site.url, token)
    device = {"kind": "cpu", "index": 0, "hardware_name": HARDWARE[0], "fingerprint": "bench"}
    devices = [device | {"runtimes": {"onnxruntime": "1.0"}}]
    announcement = {"schema_version": 1, "runner_version": "0.1.0", "machine": "box"}
    client.post("runners/announce/", announcement | {"devices": devices})
    site.call("sweeps/", token, {"model": MODEL, "runtimes": ["onnxruntime"], "effort": "quick"})
    claim = {"machine": "box", "agent": "only", "attempt": str(uuid.uuid4())}
    while not (job := client.post("jobs/claim/", claim)["job"]):
        time.sleep(0.2)
    samples_ms, heartbeat = made_up_samples_ms(0, 1000), {"stage": "timing", "done": 0, "total": 1}
    return {
        "upload": lambda: client.post_results(
            json.dumps(made_up_result(MODEL, 0, samples_ms)).encode()
        ),
        "heartbeat": lambda: client.post(f"attempts/{job['attempt']}/heartbeat/", heartbeat),
    }


def _time_requests(requests: Requests, duration_s: float) -> dict[str, list[float]]:
    times_ms: dict[str, list[float]] = {name: [] for name in requests}
    end_s = time.monotonic() + duration_s
    while time.monotonic() < end_s:
        for name, request in requests.items():
            # A random pause keeps the requests from falling into step with the drawing.
            time.sleep(random.uniform(0.01, 0.05))
            start_s = time.monotonic()
            request()
            times_ms[name].append(1000 * (time.monotonic() - start_s))
    return times_ms


class Visitors:
    """Keeps asking for PDFs, from many addresses, until `stopping` is set."""

    def __init__(self, site_url: str) -> None:
        self._site_url, self._numbers = site_url, itertools.count(1)
        self.stopping = Event()
        self.figures: set[bytes] = set()
        self.statuses: Counter[int] = Counter()

    def fetch_pdf(self, visitor: int) -> None:
        # Each price of electricity gives other costs, and so another figure.
        query = f"model=resnet50&format=pdf&usd_per_kwh={next(self._numbers) / 100}"
        headers = {"X-Forwarded-For": f"192.0.2.{visitor + 1}"}
        request = urllib.request.Request(f"{self._site_url}/api/v1/pareto/?{query}", None, headers)
        try:
            with DIRECT.open(request) as response:
                self.figures.add(response.read())
            self.statuses[200] += 1
        except urllib.error.HTTPError as error:
            if "Retry-After" not in error.headers:
                raise
            self.statuses[error.code] += 1

    def visit(self, visitor: int) -> None:
        try:
            while not self.stopping.is_set():
                self.fetch_pdf(visitor)
        except OSError:
            if not self.stopping.is_set():
                raise


def _report(name: str, quiet_ms: list[float], loaded_ms: list[float]) -> None:
    tail_ratio = quantiles(loaded_ms, n=20)[-1] / quantiles(quiet_ms, n=20)[-1]
    print(
        f"  {name}: median {median(loaded_ms):.1f} ms under load ÷ {median(quiet_ms):.1f} ms quiet"
        f" = {median(loaded_ms) / median(quiet_ms):.2f} (target: at most {TARGET_RATIO});"
        f" by means {mean(loaded_ms) / mean(quiet_ms):.2f};"
        f" by 95th percentiles {tail_ratio:.2f};"
        f" slowest of {len(loaded_ms)}, {max(loaded_ms):.0f} ms"
    )


def _measure(site: Site) -> None:
    requests, visitors = _runner_requests(site), Visitors(site.url)
    visitors.fetch_pdf(0)
    _time_requests(requests, 1)
    quiet = _time_requests(requests, QUIET_S)
    with ThreadPoolExecutor(VISITORS) as pool:
        visits = [pool.submit(visitors.visit, visitor) for visitor in range(VISITORS)]
        try:
            loaded = _time_requests(requests, LOADED_S)
        finally:
            visitors.stopping.set()
            # The requests that still wait would take as long again to be answered.
            site.kill()
        for visit in visits:
            visit.result()
    if len(visitors.figures) < visitors.statuses[200]:
        raise SystemExit("Some PDFs were the same, so the cache may have lightened the load.")
    for name in requests:
        _report(name, quiet[name], loaded[name])
    print(f"  the visitors' replies, by status: {dict(visitors.statuses)}")


def main() -> None:
    for database in DATABASES:
        print(database, flush=True)
        with empty_site(database, PARETOBOARD_PROXY_COUNT="1") as site:
            _measure(site)
