"""Whether a configuration got slower or faster. docs/guides/slowdowns.md explains the method."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import takewhile
from statistics import fmean

import numpy as np

MIN_PROCESSES = 3
MIN_EFFECT = 0.05
# A result is tested twice, and the two limits together stay under 1% of false alarms.
MAX_P_STEP, MAX_P_CREEP = 0.003, 0.001
_BASELINE_CHOICES = 5
# A result whose processes scatter this many times more than usual would hide any change.
_MAX_SCATTER = 4
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(64)


class Verdict(StrEnum):
    UNTESTED = "untested"
    STEADY = "steady"
    SLOWER = "slower"
    FASTER = "faster"
    # The result before was flagged, and this one does not bear it out.
    BACK = "back"
    BROKEN = "broken"
    FIXED = "fixed"


@dataclass
class Timing:
    """One result. `verdict` is what `judge` said of it, once it has been judged."""

    key: int
    medians_ms: Sequence[float]
    software: Mapping[str, str]
    is_valid: bool = True
    verdict: Verdict = Verdict.UNTESTED

    @cached_property
    def log_mean(self) -> float:
        return fmean(map(math.log, self.medians_ms))

    @cached_property
    def log_variance(self) -> float:
        squares = sum((math.log(median_ms) - self.log_mean) ** 2 for median_ms in self.medians_ms)
        return squares / (len(self.medians_ms) - 1)


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    baseline: Timing | None = None
    # The new latency over the baseline's.
    ratio: float | None = None
    p_value: float | None = None
    # Why there was no test.
    reason: str = ""

    @property
    def is_change(self) -> bool:
        return self.verdict not in (Verdict.UNTESTED, Verdict.STEADY)


def student_p(t: float, freedom: float) -> float:
    """Both tails of Student's t. With t = √freedom × tan θ, its density is a power of cos θ."""
    half_span = (math.pi / 2 - math.atan(abs(t) / math.sqrt(freedom))) / 2
    area = half_span * float(_WEIGHTS @ np.sin(half_span * (_NODES + 1)) ** (freedom - 1))
    scale = math.exp(math.lgamma((freedom + 1) / 2) - math.lgamma(freedom / 2))
    return min(1.0, 2 * area * scale / math.sqrt(math.pi))


def _p_value(old: Timing, new: Timing) -> float:
    """The larger of Welch's and Student's.

    Student's is too eager when the side with fewer processes is the noisier one, and Welch's
    when three processes happen to agree closely.
    """
    gap, m, n = new.log_mean - old.log_mean, len(old.medians_ms), len(new.medians_ms)
    a, b = old.log_variance / m, new.log_variance / n
    if a + b < 1e-24:
        return float(abs(gap) < 1e-12)
    welch = student_p(gap / math.sqrt(a + b), (a + b) ** 2 / (a**2 / (m - 1) + b**2 / (n - 1)))
    pooled = ((m - 1) * old.log_variance + (n - 1) * new.log_variance) / (m + n - 2)
    return max(welch, student_p(gap / math.sqrt(pooled * (1 / m + 1 / n)), m + n - 2))


def _compare(old: Timing, new: Timing, max_p: float = MAX_P_STEP) -> Finding:
    ratio, p_value = math.exp(new.log_mean - old.log_mean), _p_value(old, new)
    verdict = Verdict.STEADY
    if abs(ratio - 1) >= MIN_EFFECT and p_value < max_p:
        verdict = Verdict.SLOWER if ratio > 1 else Verdict.FASTER
    return Finding(verdict, old, ratio, p_value)


def software_changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[tuple[str, str, str]]:
    """Each name with its old and new version. One that either side lacks is not a change."""
    return [(name, old[name], now) for name, now in new.items() if old.get(name, now) != now]


def _distance(one: Timing, other: Timing) -> float:
    return abs(one.log_mean - other.log_mean)


def _baseline(timings: Sequence[Timing], new: Timing) -> Timing:
    """The middle one of the first few that share their software, so that no odd run is it."""
    software, few = timings[0].software, timings[:_BASELINE_CHOICES]
    alike = list(takewhile(lambda timing: not software_changes(software, timing.software), few))
    usual_variance = max(new.log_variance, min(timing.log_variance for timing in alike))
    steady = (timing for timing in alike if timing.log_variance <= _MAX_SCATTER**2 * usual_variance)
    ordered = sorted(steady, key=lambda timing: timing.log_mean)
    middle = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1]
    return min(middle, key=lambda timing: _distance(timing, new))


def _last_two_levels(timings: Sequence[Timing]) -> tuple[list[Timing], list[Timing]]:
    """A level is the results from one flagged change to the next."""
    before: list[Timing] = []
    level: list[Timing] = []
    for timing in timings:
        if timing.verdict in (Verdict.SLOWER, Verdict.FASTER):
            before, level = level, []
        elif timing.verdict == Verdict.BACK:
            before, level = [], before
        level.append(timing)
    return before, level


def _doubt(before: Sequence[Timing], lone: Timing, step: Finding, new: Timing) -> Finding:
    """`new` differs from a result that was itself flagged, and that may have been a fluke."""
    usual = _baseline(before[::-1], new)
    both_explained = software_changes(usual.software, lone.software) and software_changes(
        lone.software, new.software
    )
    if both_explained or step.verdict == lone.verdict:
        return step
    finding = _compare(usual, new)
    if finding.is_change:
        return finding
    is_back = _distance(usual, new) < _distance(lone, new) / 2
    return Finding(Verdict.BACK, lone, step.ratio, step.p_value) if is_back else step


def _judge_speed(earlier: Sequence[Timing], new: Timing) -> Finding:
    if len(new.medians_ms) < MIN_PROCESSES:
        reason = f"A test needs samples from {MIN_PROCESSES} processes, and this has "
        return Finding(Verdict.UNTESTED, reason=f"{reason}{len(new.medians_ms) or 'none'}.")
    before, level = _last_two_levels(
        [timing for timing in earlier if len(timing.medians_ms) >= MIN_PROCESSES]
    )
    if not level:
        reason = f"No earlier valid result has samples from {MIN_PROCESSES} processes."
        return Finding(Verdict.UNTESTED, reason=reason)
    step = _compare(_baseline(level[::-1], new), new)
    if step.is_change:
        return _doubt(before, level[0], step, new) if before and len(level) == 1 else step
    # Steps that are each too small to flag can add up.
    creep = _compare(_baseline(level, new), new, MAX_P_CREEP)
    return creep if creep.is_change else step


def judge(earlier: Sequence[Timing], new: Timing) -> Finding:
    """`earlier` is in order of measurement, oldest first."""
    valid = [timing for timing in earlier if timing.is_valid]
    if not new.is_valid:
        if earlier and earlier[-1].is_valid:
            return Finding(Verdict.BROKEN, earlier[-1])
        return Finding(Verdict.UNTESTED, reason="It has no valid timing.")
    finding = _judge_speed(valid, new)
    if valid and not earlier[-1].is_valid and not finding.is_change:
        return Finding(Verdict.FIXED, earlier[-1])
    return finding
