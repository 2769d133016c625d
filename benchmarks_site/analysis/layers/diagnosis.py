"""Examines a profile: its findings in order, and where its time goes."""

from collections.abc import Sequence
from itertools import accumulate

from benchmarks_site.analysis.digits import figure
from benchmarks_site.analysis.layers import faults, limits
from benchmarks_site.analysis.layers.findings import Case, Finding
from benchmarks_site.analysis.layers.phrases import count, label, ms, percent
from benchmarks_site.analysis.layers.roofline import has_cycles
from benchmarks_site.analysis.layers.table import LayerRow, known_sum, ratio, slowest_first

# A layer goes to the first that explains it, so the more specific causes come first.
_RULES = (
    faults.fallbacks,
    faults.untuned,
    faults.conversions,
    faults.missed_fusion,
    faults.slower_than_similar,
    limits.by_cycles,
    limits.by_roofs,
    limits.unexplained,
)
_LIMITS = {"compute_bound": "Its size", "memory_bound": "The data that it moves"}
_VERDICTS = {
    "untuned": " It is untuned.",
    "cpu_fallback": " It fell back to the CPU.",
    "slower_than_similar": " Similar layers are far faster.",
}


def diagnose(case: Case) -> list[Finding]:
    """The largest saving first, and unknown savings last."""
    for rule in _RULES:
        rule(case)
    return sorted(
        case.findings, key=lambda found: (found.saving_ms is None, -(found.saving_ms or 0))
    )


def _verdict(row: LayerRow, finding: Finding) -> str:
    if finding.kind not in _LIMITS:
        return _VERDICTS.get(finding.kind, "")
    if not finding.is_certain:
        return f" {_LIMITS[finding.kind]} may explain its time, but the peak is unknown."
    has_room = not has_cycles(row) and (row.roof_share or 0) < limits.ROOMY
    return f" {_LIMITS[finding.kind]} explains {'only part of ' if has_room else ''}its time."


def bottleneck(rows: Sequence[LayerRow], findings: Sequence[Finding]) -> str | None:
    """Names the slowest layer, and says why it is slow if that is known."""
    ordered = slowest_first(row for row in rows if row.share)
    if not ordered:
        return None
    top = ordered[0]
    text = f"The slowest layer is {label(top)}: {ms(top.time_ms or 0)}"
    if len(ordered) == 1:
        return f"{text}."
    text += f", or {percent(top.share or 0)} of the layers' time."
    work_share = ratio(top.mflops, known_sum(row.mflops for row in ordered))
    if work_share and top.gflop_per_s:
        text += (
            f" It does {percent(work_share)} of the counted arithmetic, at "
            f"{figure(top.gflop_per_s)} GFLOP/s."
        )
    text += "".join(_verdict(top, found) for found in findings if top.position in found.positions)
    shares = accumulate(row.share or 0 for row in ordered)
    half = next(number for number, share in enumerate(shares, 1) if share >= 0.5)
    if half > 1:
        text += f" The slowest {half:,} of {count(len(rows), 'layer')} take half the time."
    return text
