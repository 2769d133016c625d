"""A model's estimate on one system, beside that on the preset it was changed from."""

import msgspec

from benchmarks_site.estimates.ethos_u.cycles import Cycles, Limit, estimate_cycles
from benchmarks_site.estimates.ethos_u.passes import Pass, lower
from benchmarks_site.estimates.ethos_u.systems import System
from runners.protocol.outline import Outline


class ErrorAgainstVela(msgspec.Struct, frozen=True):
    """Of a convolution's cycles, on layers that set no constant. Vela is itself an estimate."""

    median: float
    p90: float
    same_bound: float
    layers: int
    configurations: int


# From `make bench ARGS=ethos_u`. A test ties it to docs/guides/fit.md.
MEASURED_ERROR = ErrorAgainstVela(
    median=0.03, p90=0.24, same_bound=0.92, layers=166, configurations=7
)


class EstimatedLayer(msgspec.Struct):
    """Transfers overlap computing. `waiting_cycles` is what they add to it, to make `cycles`.

    `limit` is what takes longest: `compute`, or else the layer is transfer-bound.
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
    limit: Limit | None = None
    limit_in_preset: Limit | None = None
    weights_buffered: bool | None = None
    unknown_because: str | None = None

    @property
    def is_transfer_bound(self) -> bool:
        return self.limit not in (None, "compute")

    @property
    def has_changed_bound(self) -> bool:
        return (self.limit == "compute") != (self.limit_in_preset == "compute")


class EstimatedTotals(msgspec.Struct):
    """Of the layers that have an estimate."""

    time_ms: float
    cycles: int
    compute_cycles: int
    transfer_cycles: int
    waiting_cycles: int
    waiting_share: float
    transfer_bound_layers: int


class Estimate(msgspec.Struct):
    """With unknown layers, the totals are a lower bound. With no others, they are null."""

    system: System
    totals: EstimatedTotals | None
    totals_in_preset: EstimatedTotals | None
    unknown_layers: int
    layers: list[EstimatedLayer]
    error: ErrorAgainstVela = MEASURED_ERROR
    origin: str = "estimated"


def _shape(outline: Outline, item: Pass) -> str | None:
    shapes = [
        outline.tensors[name].shape for name in (*item.nodes[0].inputs[:1], item.writes) if name
    ]
    if len(shapes) < 2 or None in shapes:
        return None
    source, target = ("x".join(map(str, shape or [1])) for shape in shapes)
    geometry = item.geometry
    if geometry and geometry.kernel != (1, 1):
        source += ", {}x{}".format(*geometry.kernel)
        source += " depthwise" if geometry.kind == "depthwise" else ""
    return f"{source} -> {target}"


def _layer(
    outline: Outline, item: Pass, cycles: Cycles | None, before: Cycles | None, clock_mhz: float
) -> EstimatedLayer:
    main, *fused = item.nodes
    layer = EstimatedLayer(
        main.name,
        main.op,
        " + ".join(node.op for node in fused),
        _shape(outline, item),
        unknown_because=item.unknown_because,
    )
    if cycles and before:
        layer.cycles, layer.compute_cycles = round(cycles.total), round(cycles.compute)
        layer.transfer_cycles = round(cycles.transfer)
        layer.waiting_cycles = layer.cycles - layer.compute_cycles
        layer.time_ms = cycles.total / clock_mhz / 1000
        layer.limit, layer.limit_in_preset = cycles.limit, before.limit
        layer.weights_buffered = cycles.is_buffered
    return layer


def _totals(found: list[Cycles | None], clock_mhz: float) -> EstimatedTotals | None:
    known = [cycles for cycles in found if cycles]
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
    lowered = lower(outline)
    found = estimate_cycles(lowered, system)
    before = found if system == preset else estimate_cycles(lowered, preset)
    return Estimate(
        system,
        _totals(found, system.clock_mhz),
        _totals(before, preset.clock_mhz),
        found.count(None),
        [
            _layer(outline, *each, system.clock_mhz)
            for each in zip(lowered.passes, found, before, strict=True)
        ],
    )
