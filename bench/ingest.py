"""Compares how many results we and LNT store each second.

One client sends batches of 100, one after another.
"""

import json
import signal
import time
from collections.abc import Callable
from statistics import geometric_mean

from bench.lnt import Lnt, running_lnt
from bench.site import DATABASES, Site, empty_site
from bench.synthetic import made_up_result, made_up_samples_ms

BATCH, ROUNDS = 100, 3
# For each number of samples in a result, this has our batches in a round, LNT's, and the target.
CASES = {1: (100, 10, 5), 1000: (50, 1, 100)}


def _rate_per_s(post: Callable[[bytes], object], bodies: list[bytes]) -> float:
    start_s = time.monotonic()
    for body in bodies:
        post(body)
    return BATCH * len(bodies) / (time.monotonic() - start_s)


def _compare(site: Site, lnt: Lnt, samples: int) -> str:
    token, (our_batches, their_batches, target) = site.token(), CASES[samples]
    runs_ms = [made_up_samples_ms(index, samples) for index in range(BATCH)]

    def ours(batches: int) -> float:
        bodies = [
            json.dumps([made_up_result("ingested", *pair) for pair in enumerate(runs_ms)]).encode()
            for _ in range(batches)
        ]
        # Our site is paused between turns, so that its background work doesn't take LNT's CPU.
        site.process.send_signal(signal.SIGCONT)
        rate_per_s = _rate_per_s(lambda body: site.call("results/", token, body), bodies)
        site.process.send_signal(signal.SIGSTOP)
        return rate_per_s

    # Both make their configurations in a first batch, which is not counted.
    ours(1)
    lnt.post(lnt.body([run_ms[:1] for run_ms in runs_ms]))
    rounds = [
        (
            ours(our_batches),
            _rate_per_s(lnt.post, [lnt.body(runs_ms) for _ in range(their_batches)]),
        )
        for _ in range(ROUNDS)
    ]
    site.process.send_signal(signal.SIGCONT)
    stored = site.call("results/?model=ingested&format=csv", token).count(b"\n") - 1
    if stored != BATCH * (1 + ROUNDS * our_batches):
        raise SystemExit(f"Only {stored} results were stored.")
    our_rate, their_rate = map(geometric_mean, zip(*rounds, strict=True))
    ratios = [mine / theirs for mine, theirs in rounds]
    return (
        f"{our_rate:,.0f}/s against {their_rate:,.1f}/s: {our_rate / their_rate:.1f} times LNT "
        f"(rounds {min(ratios):.1f} to {max(ratios):.1f}; the target is {target})"
    )


def main() -> None:
    for database in DATABASES:
        for samples in CASES:
            with empty_site(database) as site, running_lnt(database) as lnt:
                print(
                    f"{database}, {samples:,} samples: {_compare(site, lnt, samples)}", flush=True
                )
