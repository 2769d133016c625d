"""Chooses the peaks that a result's layers are held against."""

from collections.abc import Mapping

from benchmarks_site.analysis.layers.roofline import Roof, Roofs
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.results.rows import ResultDetail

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
