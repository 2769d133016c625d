"""Builds a model's estimate on one system, beside the estimate on the preset it started from."""

import msgspec

from benchmarks_site.estimates.ethos_u.cycles import Bottleneck, Cycles, estimate_cycles
from benchmarks_site.estimates.ethos_u.passes import Pass, lower
from benchmarks_site.estimates.ethos_u.systems import System
from runners.protocol.outline import Outline


class ErrorAgainstVela(msgspec.Struct, frozen=True):
    """How far a convolution's estimated cycles are from Vela's, which is itself an estimate.

    It is measured on layers that were not used to tune the estimator.
    """

    median: float
    p90: float
    same_bound: float
    layers: int
    configurations: int


# These figures are from `make bench ARGS=ethos_u`. A test checks that docs/guides/fit.md agrees.
MEASURED_ERROR = ErrorAgainstVela(
    median=0.03, p90=0.24, same_bound=0.92, layers=166, configurations=7
)


class EstimatedLayer(msgspec.Struct):
    """The estimate for one layer.

    Transfers overlap computing. `waiting_cycles` is what they add to it, to make `cycles`. `limit`
    is what takes longest. Unless that is `compute`, the layer is transfer-bound.
    """

    name: str
    op: str
    fused_ops: str
    shape: str | None = None
    cycles: int | None = None
    time_ms: float | None = None
    compute_cycles: int | None = None
    transfer_cycles: int | None = None
    waiting_cycles: int | None = None
    limit: Bottleneck | None = None
    limit_in_preset: Bottleneck | None = None
    weights_buffered: bool | None = None
    unknown_because: str | None = None

    @property
    def is_transfer_bound(self) -> bool:
        return self.limit not in (None, "compute")

    @property
    def has_changed_bound(self) -> bool:
        return (self.limit == "compute") != (self.limit_in_preset == "compute")


class EstimatedTotals(msgspec.Struct):
    """The totals over the layers that have an estimate."""

    time_ms: float
    cycles: int
    compute_cycles: int
    transfer_cycles: int
    waiting_cycles: int
    waiting_share: float
    transfer_bound_layers: int


class Estimate(msgspec.Struct):
    """A model's estimate on one Ethos-U system.

    If some layers are unknown, the totals are a lower bound. If all are, the totals are null.
    """

    system: System
    totals: EstimatedTotals | None
    totals_in_preset: EstimatedTotals | None
    unknown_layers: int
    layers: list[EstimatedLayer]
    error: ErrorAgainstVela = MEASURED_ERROR
    origin: str = "estimated"


def _shape(outline: Outline, npu_pass: Pass) -> str | None:
    """Describes a pass's input, kernel and output, or returns None if a shape is unknown."""
    shapes = [
        outline.tensors[name].shape
        for name in (*npu_pass.nodes[0].inputs[:1], npu_pass.writes)
        if name
    ]
    if len(shapes) < 2 or None in shapes:
        return None
    source, target = ("x".join(map(str, shape or [1])) for shape in shapes)
    geometry = npu_pass.geometry
    if geometry and geometry.kernel != (1, 1):
        source += ", {}x{}".format(*geometry.kernel)
        source += " depthwise" if geometry.kind == "depthwise" else ""
    return f"{source} -> {target}"


def _layer(
    outline: Outline,
    npu_pass: Pass,
    cycles: Cycles | None,
    in_preset: Cycles | None,
    clock_mhz: float,
) -> EstimatedLayer:
    main, *fused = npu_pass.nodes
    layer = EstimatedLayer(
        main.name,
        main.op,
        " + ".join(node.op for node in fused),
        _shape(outline, npu_pass),
        unknown_because=npu_pass.unknown_because,
    )
    if cycles and in_preset:
        layer.cycles, layer.compute_cycles = round(cycles.total), round(cycles.compute)
        layer.transfer_cycles = round(cycles.transfer)
        layer.waiting_cycles = layer.cycles - layer.compute_cycles
        layer.time_ms = cycles.total / clock_mhz / 1000
        layer.limit, layer.limit_in_preset = cycles.limit, in_preset.limit
        layer.weights_buffered = cycles.is_buffered
    return layer


def _totals(estimates: list[Cycles | None], clock_mhz: float) -> EstimatedTotals | None:
    known = [cycles for cycles in estimates if cycles]
    if not known:
        return None
    total, compute = sum(round(c.total) for c in known), sum(round(c.compute) for c in known)
    return EstimatedTotals(
        time_ms=total / clock_mhz / 1000,
        cycles=total,
        compute_cycles=compute,
        transfer_cycles=sum(round(cycles.transfer) for cycles in known),
        waiting_cycles=total - compute,
        waiting_share=1 - compute / total,
        transfer_bound_layers=sum(cycles.limit != "compute" for cycles in known),
    )


def estimate(outline: Outline, system: System, preset: System) -> Estimate:
    """Estimates every layer on `system`, and on `preset` for comparison."""
    lowered = lower(outline)
    estimates = estimate_cycles(lowered, system)
    in_preset = estimates if system == preset else estimate_cycles(lowered, preset)
    return Estimate(
        system,
        _totals(estimates, system.clock_mhz),
        _totals(in_preset, preset.clock_mhz),
        estimates.count(None),
        [
            _layer(outline, *each, system.clock_mhz)
            for each in zip(lowered.passes, estimates, in_preset, strict=True)
        ],
    )
