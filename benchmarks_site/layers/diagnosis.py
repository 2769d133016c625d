"""Runs the rules that turn a profile into findings, and summarises its slowest layer.

The rules that find avoidable time are in faults.py. Those here say which hardware limit the
remaining layers are at, or that the profile can't tell.
"""

from collections.abc import Sequence
from itertools import accumulate
from statistics import median

from benchmarks_site.core.formatting import count, figure
from benchmarks_site.layers import faults
from benchmarks_site.layers.faults import list_operators
from benchmarks_site.layers.findings import Finding, FindingKind, ProfileAnalysis
from benchmarks_site.layers.phrases import format_ms, format_share, layer_label, subject_and_verb
from benchmarks_site.layers.roofline import has_cycles
from benchmarks_site.layers.rows import LayerRow, known_sum, ratio, slowest_first, total_time_ms

# The findings here say where time goes, so their threshold is on their time, not their saving.
_MIN_SHARE = 0.02
_MIN_UNEXPLAINED_SHARE = 0.1
# Savings assume this share of a roof. Assuming all of it would rank impossible savings first.
_REACHABLE_ROOF_SHARE = 0.8
# Starting a kernel costs some microseconds, on a CPU's thread pool or on a GPU.
_SHORT_KERNEL_MS = 0.02
_KIND_BY_BOUND: dict[str, FindingKind] = {"compute": "compute_bound", "memory": "memory_bound"}
# Below this share of its roof, a layer could still gain from a better kernel.
_LOW_ROOF_SHARE = 0.6
_BETTER_KERNEL_ADVICE = (
    "There is room for better kernels, so compare with another runtime or setting. "
)
_NEXT_STEPS = {
    "compute": "Faster memory would not help. For a large gain, do less arithmetic, with fewer "
    "channels or a smaller input, or use a precision or a device with a higher peak.",
    "memory": "Faster arithmetic would not help. Move fewer bytes: use a lower precision, fuse "
    "them with their neighbours, or use a larger batch where the bytes are weights.",
}

_LIMIT_SUBJECTS = {"compute_bound": "Its size", "memory_bound": "The data that it moves"}
_CAUSE_SENTENCES = {
    "untuned": " It is untuned.",
    "cpu_fallback": " It fell back to the CPU.",
    "slower_than_similar": " Similar layers are far faster.",
}


def _is_significant(
    analysis: ProfileAnalysis, rows: Sequence[LayerRow], least_share: float = _MIN_SHARE
) -> bool:
    """Returns whether these layers take enough of the time to be worth reporting."""
    return bool(rows) and (analysis.share_of(total_time_ms(rows)) or 0) >= least_share


def _waiting_ms(row: LayerRow) -> float | None:
    """Returns the time that a transfer-bound layer spends waiting for memory."""
    if row.bound != "memory" or row.time_ms is None or not row.transfer_cycles:
        return None
    return row.time_ms * (1 - (row.compute_cycles or 0) / row.transfer_cycles)


def _report_bounds_from_cycles(analysis: ProfileAnalysis) -> None:
    """Reports layers as compute-bound or transfer-bound from their estimated cycle counts."""
    for bound, kind in _KIND_BY_BOUND.items():
        rows = [row for row in analysis.unexplained_rows(has_cycles) if row.bound == bound]
        if not rows:
            continue
        compute_cycles = sum(row.compute_cycles or 0 for row in rows)
        transfer_cycles = sum(row.transfer_cycles or 0 for row in rows)
        is_transfer_bound = bound == "memory"
        limit = "transfer" if is_transfer_bound else "compute"
        analysis.add_finding(
            kind,
            rows,
            _waiting_ms,
            title=f"{subject_and_verb(rows, 'is', 'are')} {limit}-bound",
            evidence=[
                f"The estimate is {compute_cycles:,.0f} cycles of computing and "
                f"{transfer_cycles:,.0f} of transfers.",
                "The saving assumes that transfers take no longer than computing."
                if is_transfer_bound
                else "Faster memory would save little, if anything.",
            ],
            next_step="Keep their weights and tensors in faster memory, allow longer bursts, or "
            "leave room to buffer weights while computing."
            if is_transfer_bound
            else "Give them less arithmetic, or use an NPU with more multipliers.",
        )


def _gap_to_roof_ms(row: LayerRow) -> float:
    return (row.time_ms or 0) * max(1 - (row.roof_share or 1) / _REACHABLE_ROOF_SHARE, 0)


def _report_bounds_from_roofs(analysis: ProfileAnalysis) -> None:
    """Reports the layers that are near the arithmetic roof, and those near the memory roof."""
    for bound, kind in _KIND_BY_BOUND.items():
        rows = slowest_first(
            row for row in analysis.unexplained_rows() if row.bound == bound and row.time_ms
        )
        roof = analysis.roofs.for_bound(bound)
        if roof is None or not _is_significant(analysis, rows):
            continue
        has_gap = any(map(_gap_to_roof_ms, rows))
        # An observed roof is only the best layer's rate, so being at it does not rule out a gain.
        has_saving = has_gap or roof.is_peak
        hedge = "" if roof.is_peak else "probably "
        unit = "GFLOP/s" if bound == "compute" else "GB/s"
        weighted_ms = sum((row.roof_share or 0) * (row.time_ms or 0) for row in rows)
        roof_share = weighted_ms / (total_time_ms(rows) or 1)
        count_above = sum((row.roof_share or 0) > 1.05 for row in rows)
        why_above = (
            "a method such as Winograd's does less arithmetic than is counted, or the roof is low"
            if bound == "compute"
            else "caches serve that data, not main memory"
        )
        if has_gap:
            saving_note = (
                f"The saving assumes that each reaches {format_share(_REACHABLE_ROOF_SHARE)} "
                "of the roof."
            )
        elif has_saving:
            saving_note = "A better kernel has little to gain."
        else:
            saving_note = "The peak is unknown, and so is what a better kernel would gain."
        analysis.add_finding(
            kind,
            rows,
            _gap_to_roof_ms if has_saving else lambda row: None,
            title=f"{subject_and_verb(rows, 'is', 'are')} {hedge}{bound}-bound",
            evidence=[
                f"At {figure(roof_share * roof.value)} {unit}, "
                f"that is {format_share(roof_share)} of {figure(roof.value)} {unit}: "
                f"{roof.description}.",
                list_operators(rows),
                f"Above the roof: {count(count_above, 'layer')}, where {why_above}."
                if count_above
                else "",
                saving_note,
            ],
            next_step=(_BETTER_KERNEL_ADVICE if roof_share < _LOW_ROOF_SHARE else "")
            + _NEXT_STEPS[bound],
            is_certain=roof.is_peak,
        )


def _small_layers_note(analysis: ProfileAnalysis, rows: Sequence[LayerRow]) -> str:
    """Says that these layers are much smaller than the compute-bound ones, if they are."""
    own_mflops = [row.mflops for row in rows if row.mflops]
    bound_mflops = [row.mflops for row in analysis.rows if row.mflops and row.bound == "compute"]
    if not own_mflops or not bound_mflops or 2 * median(own_mflops) > median(bound_mflops):
        return ""
    return (
        f"They are small: typically {figure(median(own_mflops))} MFLOPs, against "
        f"{figure(median(bound_mflops))} for the compute-bound layers."
    )


def _inconclusive_advice(
    analysis: ProfileAnalysis, rows: Sequence[LayerRow]
) -> tuple[list[str], str]:
    """Returns the evidence and the next step for layers whose limit is unclear."""
    unknown = [row for row in rows if row.mflops is None and row.moved_mb is None]
    with_roof = [row for row in rows if row.roof_share]
    short_kernels = [row for row in rows if (row.time_ms or 0) < _SHORT_KERNEL_MS]
    roofs = {"arithmetic": analysis.roofs.gflop_per_s, "memory": analysis.roofs.gb_per_s}
    missing_peaks = [name for name, roof in roofs.items() if not (roof and roof.is_peak)]
    evidence = [
        f"The work of {count(len(unknown), 'layer')} is unknown." if unknown else "",
        f"{layer_label(with_roof[0])} takes {format_ms(with_roof[0].time_ms or 0)}, and reaches "
        f"{format_share(with_roof[0].roof_share or 0)} of the nearer roof."
        if with_roof
        else "",
        _small_layers_note(analysis, rows),
        f"No peak is known for this hardware's {' or '.join(missing_peaks)}."
        if missing_peaks
        else "",
        list_operators(rows),
    ]
    if 2 * (total_time_ms(short_kernels) or 0) > (total_time_ms(rows) or 0):
        evidence.append(
            f"Most of this time is in kernels that take under {format_ms(_SHORT_KERNEL_MS)}, "
            "so starting them may be much of it."
        )
        return (
            evidence,
            "Profile a larger batch. If time per item falls, the kernels are too small.",
        )
    return evidence, (
        "Compare with a larger batch or another runtime. If the rate rises, these layers are too "
        "small to keep the device busy, or this runtime's kernels for them are poor."
    )


def _report_lack_of_times(analysis: ProfileAnalysis) -> None:
    if analysis.clock == "host":
        evidence = (
            "Its times are how long the host took to launch each kernel. The accelerator "
            "runs them later, and may take far more or less."
        )
        next_step = "Profile with a runtime that times kernels on the device."
    else:
        evidence = "None of its layers has a time above zero."
        next_step = "Post the result again with a time_ms for each layer."
    analysis.add_finding(
        "inconclusive",
        [],
        lambda row: None,
        title="This profile can't tell where the time goes",
        evidence=[evidence],
        next_step=next_step,
        is_certain=False,
    )


def _report_unexplained(analysis: ProfileAnalysis) -> None:
    """Reports the time that no other rule has explained."""
    if not analysis.total_ms:
        if analysis.rows:
            _report_lack_of_times(analysis)
        return
    rows = slowest_first(analysis.unexplained_rows(lambda row: row.time_ms and not row.bound))
    if _is_significant(analysis, rows, _MIN_UNEXPLAINED_SHARE):
        evidence, next_step = _inconclusive_advice(analysis, rows)
        which = layer_label(rows[0]) if len(rows) == 1 else count(len(rows), "layer")
        analysis.add_finding(
            "inconclusive",
            rows,
            lambda row: None,
            title=f"The evidence can't tell what limits {which}",
            evidence=evidence,
            next_step=next_step,
            is_certain=False,
        )


# A layer goes to the first rule that explains it, so the more specific causes come first.
_RULES = (
    faults.report_fallbacks,
    faults.report_untuned,
    faults.report_conversions,
    faults.report_missed_fusion,
    faults.report_slower_than_similar,
    _report_bounds_from_cycles,
    _report_bounds_from_roofs,
    _report_unexplained,
)


def diagnose(analysis: ProfileAnalysis) -> list[Finding]:
    """Returns a profile's findings, with the largest saving first and unknown savings last."""
    for rule in _RULES:
        rule(analysis)
    return sorted(
        analysis.findings,
        key=lambda finding: (finding.saving_ms is None, -(finding.saving_ms or 0)),
    )


def _cause_sentence(row: LayerRow, finding: Finding) -> str:
    """Returns a sentence, with a space before it, on why a layer is slow. It may be empty."""
    if finding.kind not in _LIMIT_SUBJECTS:
        return _CAUSE_SENTENCES.get(finding.kind, "")
    if not finding.is_certain:
        return f" {_LIMIT_SUBJECTS[finding.kind]} may explain its time, but the peak is unknown."
    has_room = not has_cycles(row) and (row.roof_share or 0) < _LOW_ROOF_SHARE
    return (
        f" {_LIMIT_SUBJECTS[finding.kind]} explains {'only part of ' if has_room else ''}its time."
    )


def describe_bottleneck(rows: Sequence[LayerRow], findings: Sequence[Finding]) -> str | None:
    """Names the slowest layer, and says why it is slow if that is known."""
    ordered = slowest_first(row for row in rows if row.share)
    if not ordered:
        return None
    slowest = ordered[0]
    text = f"The slowest layer is {layer_label(slowest)}: {format_ms(slowest.time_ms or 0)}"
    if len(ordered) == 1:
        return f"{text}."
    text += f", or {format_share(slowest.share or 0)} of the layers' time."
    work_share = ratio(slowest.mflops, known_sum(row.mflops for row in ordered))
    if work_share and slowest.gflop_per_s:
        text += (
            f" It does {format_share(work_share)} of the counted arithmetic, at "
            f"{figure(slowest.gflop_per_s)} GFLOP/s."
        )
    text += "".join(
        _cause_sentence(slowest, finding)
        for finding in findings
        if slowest.position in finding.positions
    )
    shares = accumulate(row.share or 0 for row in ordered)
    count_for_half = next(number for number, share in enumerate(shares, 1) if share >= 0.5)
    if count_for_half > 1:
        text += (
            f" The slowest {count_for_half:,} of {count(len(rows), 'layer')} take half the time."
        )
    return text
