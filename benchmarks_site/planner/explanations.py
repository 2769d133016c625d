"""Why a candidate lost, and what a reader should know of one that didn't."""

import math

from benchmarks_site.catalog.offers import Quote
from benchmarks_site.charts.chart import Reason
from benchmarks_site.charts.limits import explain_handicaps
from benchmarks_site.core.formatting import figure, plain
from benchmarks_site.planner.capacity import Fit, least_ms, measured_ms
from benchmarks_site.planner.queueing import MEAN_ONLY_MARGIN
from benchmarks_site.planner.sizing import MAX_UNITS, NEAR, Limit, Trial
from benchmarks_site.results.rows import ResultRow
from runners.protocol.result import MIN_SAMPLES

_NEARLY_FULL = 0.9
FROM_SAMPLES = "simulated from samples"
FROM_MEAN = "simulated from a published mean"
MEASURED = "measured under load"
BASES = {
    FROM_SAMPLES: "the queue was simulated with the result's own timings",
    FROM_MEAN: f"every call was taken to last the stated mean plus {MEAN_ONLY_MARGIN:.0%}, a "
    "margin for the pauses and slow streaks that a mean hides",
    MEASURED: "one unit was timed with requests arriving at random, at about its share of the rate",
}


def basis_of(fit: Fit) -> str:
    if fit.passed or not fit.candidate.service:
        return MEASURED
    return FROM_SAMPLES if fit.candidate.result.sample_count else FROM_MEAN


def is_unchecked_quantization(row: ResultRow) -> bool:
    return row.precision in ("int8", "int4", "fp8") and row.top1_accuracy is None


def _miss(trial: Trial, limit: Limit) -> str:
    outcome = (
        "gave no valid result"
        if math.isinf(trial.latency_ms)
        else f"had a {limit.statistic} of {figure(trial.latency_ms)} ms"
    )
    return f"under a load of {plain(trial.rate_per_s)} requests/s, one unit {outcome}"


def why_it_lost(fit: Fit, limit: Limit) -> Reason:
    reason = _why_no_pool_fits(fit, limit)
    if handicaps := fit.candidate.handicaps:
        # The figure is too slow, but the hardware may not be.
        return Reason(
            "Too slow as it was run, but not seen at its best",
            f"it was {explain_handicaps(handicaps)}. As it was, {reason.detail}",
        )
    return reason


def _why_no_pool_fits(fit: Fit, limit: Limit) -> Reason:
    row, over = fit.candidate.row, f"over the limit of {plain(limit.ms)} ms"
    if limit.allows(fit.latency_ms):
        return Reason("Too many units", f"it would take more than {MAX_UNITS:,}")
    took = f"a {limit.statistic} of {figure(fit.latency_ms)} ms"
    if fit.candidate.margin:
        took += f" (with a margin of {fit.candidate.margin:.0%})"
    mean_ms = fit.candidate.service.mean_ms if fit.candidate.service else 0
    alone_ms = max(least_ms(row, limit.statistic), mean_ms)
    if row.batch == 1 or not limit.allows(alone_ms):
        filling = " and filling its batch" * (row.batch > 1)
        return Reason("Too slow", f"with no queue at all, the call{filling} has {took}, {over}")
    return Reason(
        "Too slow to fill",
        f"gathering a batch of {row.batch} at {plain(fit.rate_per_s)} "
        f"requests/s and running it has {took}, {over}",
    )


def why_unused(load: ResultRow, fit: Fit, limit: Limit) -> Reason:
    """For a result under load that no option rests on."""
    latency_ms, rate = measured_ms(load, limit), plain(load.rate_per_s or 0)
    if latency_ms is None:
        return Reason(
            f"No {limit.statistic} under load", "it was not stated, or there are too few requests"
        )
    if math.isinf(latency_ms):
        return Reason(
            "Invalid under load", f"at {rate} requests/s, {load.reason or 'no reason was given'}"
        )
    if not limit.allows(latency_ms):
        return Reason(
            "Too slow under load",
            f"at {rate} requests/s it had a {limit.statistic} of "
            f"{figure(latency_ms)} ms, over the limit of {plain(limit.ms)} ms",
        )
    if load.id in fit.outdated_ids:
        return Reason(
            "Out of date",
            f"it passed at {rate} requests/s, but an ordinary run of "
            f"{fit.candidate.row.date.isoformat()} is newer and slower",
        )
    share = f", {figure(fit.rate_per_s / fit.workers)} requests/s" if fit.workers else ""
    return Reason(
        "Measured at another rate",
        f"{rate} requests/s is not the latest measurement at or up to "
        f"{NEAR - 1:.0%} above one unit's share{share}",
    )


def _of_measuring(fit: Fit, limit: Limit) -> list[str]:
    said = []
    if fit.passed:
        load = next(row for row in fit.candidate.loads if row.id == fit.passed.id)
        if (fit.workers or 0) > 1:
            said.append(
                f"The latency is that of one unit with a queue of its own, at "
                f"{plain(fit.passed.rate_per_s)} requests/s. It is an upper bound for units that "
                "share a queue."
            )
        if load.runtime_version != fit.candidate.row.runtime_version:
            said.append(f"It was timed under load with version {load.runtime_version or '?'}.")
        said += load.warnings
    if fit.missed:
        shared = " Units that share a queue wait less, so that may still be enough."
        said.append(
            f"The simulation asks for only {fit.simulated_workers}, but {_miss(fit.missed, limit)}."
            + shared * ((fit.simulated_workers or 0) > 1 and math.isfinite(fit.missed.latency_ms))
        )
    return said


def caveats_of(fit: Fit, quote: Quote, units: int, paid_units: int, limit: Limit) -> dict[str, str]:
    """Each one's short name, and its sentence."""
    row, count, basis = fit.candidate.row, fit.candidate.result.sample_count or 0, basis_of(fit)
    needed = MIN_SAMPLES.get(int(limit.statistic[1:]) if limit.statistic != "mean" else 0, 0)
    busy_share = fit.busy_share or 0
    margin = f"{fit.candidate.margin:.0%}"
    sentences = {
        "tail hidden": basis == FROM_MEAN
        and f"Only a mean of {figure(row.latency_mean_ms or 0)} ms is known, so each call is taken "
        f"to last {margin} longer.",
        "pauses not timed": basis == FROM_SAMPLES
        and bool(fit.candidate.margin)
        and f"No calls were timed after a pause, so each is taken to last {margin} longer.",
        "few samples": basis == FROM_SAMPLES
        and count < needed
        and f"It has {count} samples, and a {limit.statistic} needs {needed}.",
        "copies not timed": row.timing_scope == "device"
        and "The timing leaves out the copies to and from the device, which a request must make.",
        "check accuracy": is_unchecked_quantization(row)
        and f"Running in {row.precision} can cost accuracy, so check it on your own data.",
        "little headroom": busy_share > _NEARLY_FULL
        and f"Its units are {busy_share:.0%} busy, so a slightly higher rate would overrun them.",
        "idle units": paid_units > units
        and f"The offer comes only in {quote.units}s, so {paid_units:,} units are paid for.",
        "can be interrupted": quote.kind == "spot"
        and "The provider can take a spot instance back at short notice, and its price moves.",
        "not at its best": bool(fit.candidate.handicaps)
        and f"This hardware was {explain_handicaps(fit.candidate.handicaps)}, so it may do better.",
        "measured miss" if fit.missed else "see the measurement": " ".join(
            _of_measuring(fit, limit)
        ),
    }
    return {name: text for name, text in sentences.items() if isinstance(text, str) and text}
