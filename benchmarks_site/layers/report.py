"""Builds one result's layer report: the table, the hardware's peaks and the findings."""

from collections.abc import Mapping

import msgspec

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.core.formatting import count
from benchmarks_site.layers import roofline
from benchmarks_site.layers.diagnosis import bottleneck, diagnose
from benchmarks_site.layers.faults import elsewhere
from benchmarks_site.layers.findings import Case, Finding
from benchmarks_site.layers.phrases import ms, percent
from benchmarks_site.layers.roofline import Roof, Roofs
from benchmarks_site.layers.rows import LayerRow, ratio, time_of, to_rows
from benchmarks_site.results.models import Series
from benchmarks_site.results.rerun_command import profile_command
from benchmarks_site.results.rows import ResultDetail
from runners.protocol.result import Profile

# A mixed model keeps only a few operators out of fp16.
_RATED_AS = {"mixed": "fp16"}
_COLUMNS = {"fp32": "fp32_tflops", "fp16": "fp16_tflops", "int8": "int8_tops"}


def _is_whole(hardware: Hardware, detail: ResultDetail, options: Mapping[str, str]) -> bool:
    """A Jetson's CPU or DLA, a processor's GPU and some of its cores lack the product's peaks."""
    on_cpu = detail.placement is not None and detail.placement.target.lower() == "cpu"
    is_accelerator = hardware.kind in (Hardware.Kind.CARD, Hardware.Kind.STICK)
    return not (options.keys() & {"device", "threads"} or (on_cpu and is_accelerator))


def _catalogued(hardware: Hardware, precision: str, units: int) -> Roofs:
    def roof(value: float | None, what: str, scale: float = 1) -> Roof | None:
        whose = hardware.name if units == 1 else f"{units:,} × {hardware.name}"
        description = f"the catalogue's {what} for {whose}"
        return Roof(value * scale * units, "catalogue", description) if value else None

    tera_per_s = getattr(hardware, _COLUMNS[precision]) if precision in _COLUMNS else None
    return Roofs(
        roof(tera_per_s, f"{precision} peak", 1000),
        roof(hardware.memory_bandwidth_gb_s, "memory bandwidth"),
    )


def _recorded(detail: ResultDetail, precision: str) -> Roofs:
    peaks = detail.profile and detail.profile.peaks
    if not detail.profile or not peaks:
        return Roofs()
    is_estimate = detail.profile.clock == "estimated"

    def roof(value: float | None, test: str) -> Roof | None:
        if value and is_estimate:
            return Roof(value, "estimated", "the peak that the estimate assumes")
        return Roof(value, "measured", f"the peak measured with {test}") if value else None

    # Another precision's peak is no limit on this one.
    applies = _RATED_AS.get(peaks.precision, peaks.precision) == precision
    return Roofs(
        roof(peaks.gflop_per_s if applies else None, f"a matrix product in {peaks.precision}"),
        roof(peaks.gb_per_s, "a copy"),
    )


def peaks_for(hardware: Hardware, detail: ResultDetail, options: Mapping[str, str]) -> Roofs:
    """Each is the catalogue's if it has one that applies, else the profile's own."""
    precision = _RATED_AS.get(detail.precision, detail.precision)
    recorded, listed = _recorded(detail, precision), Roofs()
    if _is_whole(hardware, detail, options):
        listed = _catalogued(hardware, precision, detail.units)
    return Roofs(listed.gflop_per_s or recorded.gflop_per_s, listed.gb_per_s or recorded.gb_per_s)


_CLOSE = 0.1


class LayerReport(msgspec.Struct):
    """`coverage` is `layers_ms` over `latency_ms`, which is the median, or else the mean.

    `findings` has the largest saving first. With no layers, `how_to_profile` says how to get some.
    """

    id: str
    summary: str | None
    latency_ms: float | None
    layers_ms: float | None
    coverage: float | None
    coverage_note: str | None
    profile: Profile | None
    roofs: roofline.Roofs
    findings: list[Finding]
    layers: list[LayerRow]
    how_to_profile: str | None
    profile_command: str | None


def clock_of(detail: ResultDetail) -> str | None:
    return detail.profile.clock if detail.profile else None


def _coverage_note(row: ResultDetail, rows: list[LayerRow], latency_ms: float | None) -> str | None:
    layers_ms = time_of(rows)
    if not layers_ms or not latency_ms:
        return None
    coverage = layers_ms / latency_ms
    which = "median" if row.latency_p50_ms else "mean"
    text = (
        f"The layers add up to {ms(layers_ms)}, which is {percent(coverage)} of the "
        f"{'estimated' if row.origin == 'estimated' else which} latency of {ms(latency_ms)}."
    )
    if untimed := sum(layer.time_ms is None for layer in rows):
        text += f" That leaves out {count(untimed, 'layer')} with no time."
    call_ms = row.profile.call_ms if row.profile else None
    if call_ms and min(abs(call_ms / latency_ms - 1), abs(coverage - 1)) > _CLOSE:
        text += (
            f" They are {percent(layers_ms / call_ms)} of a call in the profiling pass, which took "
            f"{ms(call_ms)}. The two passes ran at different speeds, so trust the shares more "
            "than the times."
        )
    elif coverage > 1 + _CLOSE:
        text += (
            " Timing each kernel slows it, kernels can overlap, and a profile is a pass of its "
            "own, so trust the shares more than the times."
        )
    elif coverage < 1 - _CLOSE:
        text += (
            f" The other {ms(latency_ms - layers_ms)} is in no layer. It can be copies, the "
            "runtime's own work or queueing: the profile can't tell."
        )
    return text


def _how_to_profile(detail: ResultDetail, command: str | None) -> str:
    if command:
        return "This result has no profile. Run its configuration again with --profile."
    return (
        f"This result has no profile, and the runner does not drive {detail.runtime}. Post a "
        "result with `layers`, each with a name, time_ms and mflops from that runtime's profiler."
    )


def build_report(detail: ResultDetail, series: Series) -> LayerReport:
    options, clock = detail.option_values, clock_of(detail)
    target = detail.placement.target if detail.placement else None
    rows = to_rows(detail.layers, clock)
    away = {row.position for row in elsewhere(rows, target)}
    on_device = [row for row in rows if row.position not in away]
    roofs = roofline.complete(peaks_for(series.hardware, detail, options), on_device)
    for row in on_device:
        roofline.mark_bound(row, roofs)
    latency_ms = detail.latency_p50_ms or detail.latency_mean_ms
    command = profile_command(detail, series.model.usual_shape)
    findings = diagnose(Case(detail.layers, rows, roofs, options, target, clock))
    return LayerReport(
        id=detail.id,
        summary=bottleneck(rows, findings),
        latency_ms=latency_ms,
        layers_ms=time_of(rows),
        coverage=ratio(time_of(rows), latency_ms),
        coverage_note=_coverage_note(detail, rows, latency_ms),
        profile=detail.profile,
        roofs=roofs,
        findings=findings,
        layers=rows,
        how_to_profile=None if rows else _how_to_profile(detail, command),
        profile_command=command,
    )
