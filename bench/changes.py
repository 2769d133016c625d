"""Measures how often a change is flagged, in a seeded simulation. It times nothing."""

import random
from collections import Counter

from benchmarks_site.history.detection import Timing, Verdict, judge
from runners.benchmark.effort import EFFORTS

NOISE, TRIALS, HISTORY_LENGTH = 0.05, 20_000, 20


def _timing(rng: random.Random, processes: int, latency_ms: float, version: str) -> Timing:
    medians_ms = [latency_ms * rng.lognormvariate(0, NOISE) for _ in range(processes)]
    return Timing(0, medians_ms, {"runtime": version})


def verdicts_on_pairs(before: int, after: int, slowdown: float, trials: int) -> Counter[Verdict]:
    """Counts the verdicts on pairs of results, which have `before` and `after` processes."""
    rng = random.Random(0)
    return Counter(
        judge([_timing(rng, before, 1, "1")], _timing(rng, after, 1 + slowdown, "2")).verdict
        for _ in range(trials)
    )


def verdicts_on_histories(processes: int, trials: int) -> Counter[Verdict]:
    """Counts the verdicts along histories of upgrades that leave the latency as it was."""
    rng = random.Random(0)
    verdicts: Counter[Verdict] = Counter()
    while verdicts.total() < trials:
        earlier = [_timing(rng, processes, 1, "0")]
        for version in range(1, HISTORY_LENGTH + 1):
            new = _timing(rng, processes, 1, str(version))
            new.verdict = judge(earlier, new).verdict
            verdicts[new.verdict] += 1
            earlier.append(new)
    return verdicts


def flagged_share(verdicts: Counter[Verdict]) -> float:
    return 1 - verdicts[Verdict.STEADY] / verdicts.total()


def main() -> None:
    print("| effort | processes | false alarms, pairs | false alarms, histories", end=" ")
    print("| 10% caught | 20% caught | 50% caught |\n" + "|---" * 7 + "|")
    for effort in EFFORTS.values():
        n = effort.processes
        cells = [
            f"{flagged_share(verdicts_on_pairs(n, n, 0, TRIALS)):.2%}",
            f"{flagged_share(verdicts_on_histories(n, TRIALS)):.2%}",
            *(
                f"{verdicts_on_pairs(n, n, slowdown, TRIALS)[Verdict.SLOWER] / TRIALS:.2%}"
                for slowdown in (0.1, 0.2, 0.5)
            ),
        ]
        print(f"| `{effort.name}` | {n} | {' | '.join(cells)} |", flush=True)
