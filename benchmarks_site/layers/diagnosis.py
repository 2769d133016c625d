"""Examines a profile: where its time goes, what limits its layers, and what can't be told."""

from collections.abc import Sequence
from itertools import accumulate
from statistics import median

from benchmarks_site.core.formatting import count, figure
from benchmarks_site.layers import faults
from benchmarks_site.layers.faults import operators_of
from benchmarks_site.layers.findings import Case, Finding, Kind
from benchmarks_site.layers.phrases import label, ms, percent, subject
from benchmarks_site.layers.roofline import has_cycles
from benchmarks_site.layers.rows import LayerRow, known_sum, ratio, slowest_first, time_of

# These say where time goes, so they count by their time and not by their saving.
_LEAST_SHARE = 0.02
_LEAST_UNEXPLAINED_SHARE = 0.1
# The whole gap to a roof would put savings that no one can have above real ones.
_WITHIN_REACH = 0.8
# Starting a kernel costs some microseconds, on a CPU's thread pool or on a GPU.
_SHORT_MS = 0.02
_KINDS: dict[str, Kind] = {"compute": "compute_bound", "memory": "memory_bound"}
ROOMY = 0.6
_ROOM_LEFT = "There is room for better kernels, so compare with another runtime or setting. "
_NEXT_STEPS = {
    "compute": "Faster memory would not help. For a large gain, do less arithmetic, with fewer "
    "channels or a smaller input, or use a precision or a device with a higher peak.",
    "memory": "Faster arithmetic would not help. Move fewer bytes: use a lower precision, fuse "
    "them with their neighbours, or use a larger batch where the bytes are weights.",
}


def _matters(case: Case, rows: Sequence[LayerRow], least_share: float = _LEAST_SHARE) -> bool:
    return bool(rows) and (case.share_of(time_of(rows)) or 0) >= least_share


def _waiting_ms(row: LayerRow) -> float | None:
    if row.bound != "memory" or row.time_ms is None or not row.transfer_cycles:
        return None
    return row.time_ms * (1 - (row.compute_cycles or 0) / row.transfer_cycles)


def by_cycles(case: Case) -> None:
    for bound, kind in _KINDS.items():
        rows = [row for row in case.open_rows(has_cycles) if row.bound == bound]
        if not rows:
            continue
        computing = sum(row.compute_cycles or 0 for row in rows)
        moving = sum(row.transfer_cycles or 0 for row in rows)
        waits = bound == "memory"
        case.report(
            kind,
            rows,
            _waiting_ms,
            title=f"{subject(rows, 'is', 'are')} {'transfer' if waits else 'compute'}-bound",
            evidence=[
                f"The estimate is {computing:,.0f} cycles of computing and {moving:,.0f} of "
                "transfers.",
                "The saving is if transfers took no longer than computing."
                if waits
                else "Faster memory would save little, if anything.",
            ],
            next_step="Keep their weights and tensors in faster memory, allow longer bursts, or "
            "leave room to buffer weights while computing."
            if waits
            else "Give them less arithmetic, or use an NPU with more multipliers.",
        )


def _gap_to_roof_ms(row: LayerRow) -> float:
    return (row.time_ms or 0) * max(1 - (row.roof_share or 1) / _WITHIN_REACH, 0)


def by_roofs(case: Case) -> None:
    for bound, kind in _KINDS.items():
        rows = slowest_first(row for row in case.open_rows() if row.bound == bound and row.time_ms)
        roof = case.roofs.of(bound)
        if roof is None or not _matters(case, rows):
            continue
        has_gap = any(map(_gap_to_roof_ms, rows))
        # That the best layer here is as fast as itself says nothing of what it could gain.
        has_saving = has_gap or roof.is_peak
        hedge = "" if roof.is_peak else "probably "
        unit = "GFLOP/s" if bound == "compute" else "GB/s"
        reached = sum((r.roof_share or 0) * (r.time_ms or 0) for r in rows) / (time_of(rows) or 1)
        above = sum((row.roof_share or 0) > 1.05 for row in rows)
        why_above = (
            "a method such as Winograd's does less arithmetic than is counted, or the roof is low"
            if bound == "compute"
            else "caches serve that data, not main memory"
        )
        case.report(
            kind,
            rows,
            _gap_to_roof_ms if has_saving else lambda row: None,
            title=f"{subject(rows, 'is', 'are')} {hedge}{bound}-bound",
            evidence=[
                f"At {figure(reached * roof.value)} {unit}, that is {percent(reached)} of "
                f"{figure(roof.value)} {unit}: {roof.description}.",
                operators_of(rows),
                f"Above the roof: {count(above, 'layer')}, where {why_above}." if above else "",
                f"The saving is if each reached {percent(_WITHIN_REACH)} of the roof."
                if has_gap
                else "A better kernel has little to gain."
                if has_saving
                else "With no peak, nothing says what a better kernel would gain.",
            ],
            next_step=(_ROOM_LEFT if reached < ROOMY else "") + _NEXT_STEPS[bound],
            is_certain=roof.is_peak,
        )


def _smallness(case: Case, rows: Sequence[LayerRow]) -> str:
    ours = [row.mflops for row in rows if row.mflops]
    fast = [row.mflops for row in case.rows if row.mflops and row.bound == "compute"]
    if not ours or not fast or 2 * median(ours) > median(fast):
        return ""
    return (
        f"They are small: typically {figure(median(ours))} MFLOPs, against "
        f"{figure(median(fast))} for the compute-bound layers."
    )


def _doubts(case: Case, rows: Sequence[LayerRow]) -> tuple[list[str], str]:
    unknown = [row for row in rows if row.mflops is None and row.moved_mb is None]
    placed = [row for row in rows if row.roof_share]
    brief = [row for row in rows if (row.time_ms or 0) < _SHORT_MS]
    roofs = {"arithmetic": case.roofs.gflop_per_s, "memory": case.roofs.gb_per_s}
    missing = [name for name, roof in roofs.items() if not (roof and roof.is_peak)]
    evidence = [
        f"The work of {count(len(unknown), 'layer')} is unknown." if unknown else "",
        f"{label(placed[0])} takes {ms(placed[0].time_ms or 0)}, and reaches "
        f"{percent(placed[0].roof_share or 0)} of the nearer roof."
        if placed
        else "",
        _smallness(case, rows),
        f"No peak is known for this hardware's {' or '.join(missing)}." if missing else "",
        operators_of(rows),
    ]
    if 2 * (time_of(brief) or 0) > (time_of(rows) or 0):
        evidence.append(
            f"Most of this time is in kernels that take under {ms(_SHORT_MS)}, so starting them "
            "may be much of it."
        )
        return (
            evidence,
            "Profile a larger batch. If time per item falls, the kernels are too small.",
        )
    return evidence, (
        "Compare with a larger batch or another runtime. If the rate rises, these layers are too "
        "small to keep the device busy, or this runtime's kernels for them are poor."
    )


def unexplained(case: Case) -> None:
    if not case.total_ms:
        if case.rows:
            by_host = case.clock == "host"
            case.report(
                "inconclusive",
                [],
                lambda row: None,
                title="This profile can't tell where the time goes",
                evidence=[
                    "Its times are how long the host took to launch each kernel. The accelerator "
                    "runs them later, and may take far more or less."
                    if by_host
                    else "None of its layers has a time above zero."
                ],
                next_step="Profile with a runtime that times kernels on the device."
                if by_host
                else "Send each layer's time_ms.",
                is_certain=False,
            )
        return
    rows = slowest_first(case.open_rows(lambda row: row.time_ms and not row.bound))
    if _matters(case, rows, _LEAST_UNEXPLAINED_SHARE):
        evidence, next_step = _doubts(case, rows)
        which = label(rows[0]) if len(rows) == 1 else count(len(rows), "layer")
        case.report(
            "inconclusive",
            rows,
            lambda row: None,
            title=f"The evidence can't tell what limits {which}",
            evidence=evidence,
            next_step=next_step,
            is_certain=False,
        )


# A layer goes to the first that explains it, so the more specific causes come first.
_RULES = (
    faults.fallbacks,
    faults.untuned,
    faults.conversions,
    faults.missed_fusion,
    faults.slower_than_similar,
    by_cycles,
    by_roofs,
    unexplained,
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
    has_room = not has_cycles(row) and (row.roof_share or 0) < ROOMY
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
