"""Runs 50 agents and 10 readers for five minutes, and kills the server twice meanwhile.

An agent here is a thread with the runner's own client. It claims a job, sends a heartbeat, waits
in place of timing, and uploads a made-up result. Like a real one, it sends again until answered.
"""

import csv
import io
import json
import os
import random
import time
import urllib.error
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPException
from statistics import median, quantiles
from threading import Event
from typing import Any

from bench.site import DATABASES, DIRECT, Site, empty_site
from bench.synthetic import HARDWARE, RUNTIMES, made_up_result, made_up_samples_ms
from runners.uploads.client import Client, SiteUnavailableError

AGENTS, READERS = 50, 10
DURATION_S = float(os.environ.get("SOAK_S", 300))
# The kills come early, so that the last server lives long enough for a leak to show.
KILLS_AT = (0.2, 0.4)
JOB_S, READING_S = 2, 2
MODEL = "resnet18"
SWEEP = {"model": MODEL, "runtimes": RUNTIMES, "tune": [0], "effort": "quick"}
PAGES = (
    f"/?model={MODEL}",
    "/results/",
    "/hardware/",
    f"/api/v1/pareto/?model={MODEL}",
    "/api/v1/results/",
    "/api/v1/jobs/",
)
_ISSUE_TOKENS_CODE = (
    "from benchmarks_site.fleet.tokens import issue_token as issue\n"
    f"print(*(issue(f'agent {{n}}')[1] for n in range({AGENTS})))"
)


def _claim() -> dict[str, str]:
    return {"machine": "box", "agent": "only", "attempt": str(uuid.uuid4())}


class Soak:
    def __init__(self, site: Site) -> None:
        self.site, self.ended, self.is_down = site, Event(), False
        self.staff_token = site.token("staff", "--staff")
        self.acknowledged: list[str] = []
        self.errors: list[str] = []
        self.reads_s: list[float] = []

    def _retry(self, request: Callable[[], Any]) -> Any:
        """Repeats a request until it works, and records errors that no restart explains."""
        while True:
            was_down = self.is_down
            try:
                return request()
            except (SiteUnavailableError, OSError, HTTPException) as error:
                answered = isinstance(error, urllib.error.HTTPError) or " answered " in str(error)
                if answered or not (was_down or self.is_down):
                    self.errors.append(str(error))
                time.sleep(random.uniform(0.2, 1))

    def announce(self, number: int, client: Client) -> None:
        device = {
            "kind": "cpu",
            "index": 0,
            "hardware_name": HARDWARE[number % len(HARDWARE)],
            "fingerprint": f"device {number}",
            "runtimes": dict.fromkeys(RUNTIMES, "1.0"),
        }
        announcement = {"schema_version": 1, "runner_version": "0.1.0", "machine": "box"}
        client.post("runners/announce/", announcement | {"devices": [device]})

    def work(self, number: int, client: Client) -> None:
        while not self.ended.is_set():
            job = self._retry(partial(client.post, "jobs/claim/", _claim()))["job"]
            if job:
                heartbeat = {"stage": "timing", "done": 0, "total": 1}
                self._retry(
                    partial(client.post, f"attempts/{job['attempt']}/heartbeat/", heartbeat)
                )
            time.sleep(random.uniform(0.5, 1.5) * JOB_S)
            if job:
                result = made_up_result(MODEL, number % 4, made_up_samples_ms(number, 1000))
                result |= {"runtime": {"name": job["runtime"]}, "attempt": job["attempt"]}
                receipts = self._retry(partial(client.post_results, json.dumps(result).encode()))
                self.acknowledged += [receipt["id"] for receipt in receipts]

    def queue(self) -> None:
        """Keeps a job waiting for each agent."""
        while not self.ended.is_set():
            self._retry(partial(self.site.call, "sweeps/", self.staff_token, SWEEP))
            self.ended.wait(JOB_S * len(RUNTIMES))

    def read(self) -> None:
        def fetch() -> None:
            start_s = time.monotonic()
            with DIRECT.open(self.site.url + random.choice(PAGES), timeout=60) as response:
                response.read()
            self.reads_s.append(time.monotonic() - start_s)

        while not self.ended.wait(random.uniform(0.5, 1.5) * READING_S):
            self._retry(fetch)

    def kill_on_schedule(self) -> list[float]:
        """Restarts the server at KILLS_AT, and returns its memory in each second since then."""
        start_s, kills, memory_mb = time.monotonic(), list(KILLS_AT), list[float]()
        while (share := (time.monotonic() - start_s) / DURATION_S) < 1:
            if kills and share > kills[0]:
                del kills[0], memory_mb[:]
                self.is_down = True
                self.site.kill()
                self.site.start()
                self.is_down = False
            time.sleep(1)
            memory_mb.append(self.site.memory_mb())
        return memory_mb

    def _finished_jobs(self) -> int:
        route, done = "jobs/?page_size=1000", 0
        while route:
            page = json.loads(self.site.call(route, self.staff_token))
            done += sum(job["state"] == "done" for job in page["results"])
            route = (page["next"] or "").partition("/api/v1/")[2]
        return done

    def report(self, memory_mb: list[float]) -> str:
        text = self.site.call(
            f"results/?model={MODEL}&origin=reported&format=csv", self.staff_token
        )
        stored = Counter(row["id"] for row in csv.DictReader(io.StringIO(text.decode())))
        not_once = sum(stored[key] != 1 for key in self.acknowledged)
        sixth = len(memory_mb) // 6
        sixths_mb = [f"{median(memory_mb[n * sixth :][:sixth]):.0f}" for n in range(6)]
        return (
            f"{len(self.acknowledged):,} acknowledged, {stored.total():,} stored, {not_once} not "
            f"exactly once, {self._finished_jobs():,} jobs done. Errors while it was up: "
            f"{dict(Counter(self.errors)) or 0}. {len(self.reads_s):,} reads, median "
            f"{median(self.reads_s):.2f} s, p95 {quantiles(self.reads_s, n=20)[-1]:.2f} s. Memory "
            f"in each sixth of the last server's life: {', '.join(sixths_mb)} MB"
        )


def _soak(site: Site) -> str:
    soak = Soak(site)
    tokens = site.command("shell", "--no-imports", "--command", _ISSUE_TOKENS_CODE).split()
    clients = [Client(site.url, token) for token in tokens]
    for number, client in enumerate(clients):
        soak.announce(number, client)
    # The site prepares the model once, before the clock starts.
    site.call("sweeps/", soak.staff_token, SWEEP)
    while not clients[0].post("jobs/claim/", _claim())["job"]:
        time.sleep(1)
    with ThreadPoolExecutor(AGENTS + READERS + 1) as pool:
        tasks = [pool.submit(soak.work, *pair) for pair in enumerate(clients)]
        tasks += [pool.submit(task) for task in [soak.queue, *[soak.read] * READERS]]
        try:
            memory_mb = soak.kill_on_schedule()
        finally:
            soak.ended.set()
    for task in tasks:
        task.result()
    return soak.report(memory_mb)


def main() -> None:
    for database in DATABASES:
        with empty_site(database) as site:
            print(f"{database}: {_soak(site)}", flush=True)
