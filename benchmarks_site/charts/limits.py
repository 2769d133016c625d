"""Decides which points may win: be on a frontier, be in a headline or be recommended by a plan.

A point with a limit is still drawn and exported. The limit says why nobody should act on it.
Optimized software is told from a training framework, so that hardware is not blamed for either.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.catalog.names import name_key
from benchmarks_site.catalog.offers import Quote
from benchmarks_site.charts.cost import Cost
from benchmarks_site.core.grouping import group_by
from benchmarks_site.results.notes import NoteCode
from benchmarks_site.results.rows import ResultRow


@dataclass(frozen=True)
class LimitText:
    """A limit's short name, for a tag, and its meaning, as the end of a sentence."""

    tag: str
    meaning: str


@dataclass(frozen=True)
class Tolerance:
    """The limits that do not keep a point from winning in one chart or plan."""

    codes: frozenset[str]
    # True if no point met the comparison that was asked for, so that more limits are tolerated.
    nothing_qualifies: bool

    def allows(self, limits: Sequence[str]) -> bool:
        return self.codes.issuperset(limits)


LIMITS = {
    "disturbed": LimitText("disturbed", "other work on the machine spoiled its timing"),
    "incomplete_cost": LimitText("incomplete cost", "its host or its electricity is unknown"),
    "discontinued": LimitText("discontinued", "the hardware is no longer offered this way"),
    "old_price": LimitText("old price", "its rental price is over a year old"),
    "unknown_precision": LimitText("unknown precision", "its source does not say what ran"),
    "estimated": LimitText("estimated", "it was predicted, not run"),
}
COMPARISONS = {"current": "Sound points", "all": "All points"}


def limits_of(
    row: ResultRow, availability: str, quote: Quote | None, cost: Cost, today: date
) -> list[str]:
    """Returns the codes of the limits on one result at one price. Energy needs no price."""
    limits = ["disturbed"] if row.disturbed else []
    if cost.left_out:
        limits.append("incomplete_cost")
    if row.origin == "published":
        is_purchase = quote is not None and quote.kind == "own"
        if availability == Hardware.Availability.DISCONTINUED or (
            availability == Hardware.Availability.RENT_ONLY and is_purchase
        ):
            limits.append("discontinued")
        if quote and not is_purchase and quote.is_old(today):
            limits.append("old_price")
        if row.precision == "unknown":
            limits.append("unknown_precision")
    elif row.origin == "estimated":
        limits.append("estimated")
    return limits


def tolerated_limits(compare: str, rivals: Sequence[Sequence[str]]) -> Tolerance:
    """Returns the limits that a winner may have, given those of each point that could take part.

    If that would leave nothing, it gives way in steps, and last of all for disturbed timings.
    """
    steps = [frozenset[str](), frozenset(LIMITS) - {"disturbed"}, frozenset(LIMITS)]
    asked, *wider = steps[1:] if compare == "all" else steps
    if not rivals or any(map(asked.issuperset, rivals)):
        return Tolerance(asked, nothing_qualifies=False)
    codes = next(step for step in wider if any(map(step.issuperset, rivals)))
    return Tolerance(codes, nothing_qualifies=True)


def explain_limits(limits: Sequence[str]) -> str:
    """Returns their meanings as one clause, such as "it was predicted, not run"."""
    return "; ".join(LIMITS[code].meaning for code in limits)


OPTIMIZED, FRAMEWORK = "optimized", "framework"
# By the names' keys, so `Core ML` and `coreml` are the same.
_OPTIMIZED_RUNTIMES = frozenset(
    {
        *("tensorrt", "torchtensorrt", "openvino", "onnxruntime", "tvm", "ncnn", "mnn", "migraphx"),
        *(
            "litert",
            "tflite",
            "tensorflowlite",
            "executorch",
            "coreml",
            "armnn",
            "mlx",
            "torch.compile",
        ),
        *("vela", "hailort", "ncsdk", "rknn", "qnn", "snpe", "edgetpu", "neuron"),
    }
)
_FRAMEWORKS = frozenset({"pytorch", "torch", "torchscript", "tensorflow", "keras", "mxnet"})
# From here up, a batch is chosen for throughput, and its time says little about one request's.
LARGE_BATCH = 64
# Why some hardware has not been seen at its best.
HANDICAPS = {
    "framework_only": "timed only in a framework, with no optimizing runtime",
    "large_batches_only": f"timed only at batches of {LARGE_BATCH} or more",
}


@lru_cache(maxsize=4096)
def _class_of(runtime: str, compile_option: str) -> str | None:
    key = name_key(runtime)
    if key in _FRAMEWORKS:
        is_compiled = compile_option.lower() in ("on", "true", "yes")
        return OPTIMIZED if is_compiled else FRAMEWORK
    return OPTIMIZED if key in _OPTIMIZED_RUNTIMES else None


def software_class(row: ResultRow) -> str | None:
    """Returns `optimized` or `framework`, or None for a runtime that we do not know."""
    if NoteCode.UNTUNED in row.note_codes:
        return FRAMEWORK
    return _class_of(row.runtime, row.series_options.get("compile", ""))


def handicaps_by_hardware(rows: Iterable[ResultRow]) -> dict[str, list[str]]:
    """Returns the hardware that none of these results shows at its best, with the reasons."""
    found = {}
    for hardware, own in group_by(rows, lambda row: row.hardware).items():
        optimized = [row for row in own if software_class(row) != FRAMEWORK]
        handicaps = [] if optimized else ["framework_only"]
        if all(row.batch >= LARGE_BATCH for row in optimized or own):
            handicaps.append("large_batches_only")
        if handicaps:
            found[hardware] = handicaps
    return found


def explain_handicaps(handicaps: Iterable[str]) -> str:
    return ", and ".join(HANDICAPS[code] for code in handicaps)
