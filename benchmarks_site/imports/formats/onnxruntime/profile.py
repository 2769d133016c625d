"""A kernel's work, as far as the shapes in ONNX Runtime's trace decide it.

The trace that ONNX Runtime writes with enable_profiling. Its times are in microseconds.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from math import prod
from statistics import median
from typing import Annotated, Any, Required, TypedDict, cast

import msgspec

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement, tidy
from benchmarks_site.imports.formats.kernel_layers import check_layer_count, profile_fields
from benchmarks_site.imports.formats.merge import LayerTable
from runners.benchmark.profiles.mapping import RENAMERS
from runners.formats.onnx.operation_counts import plain_flops
from runners.protocol.outline import PICKERS, Work
from runners.tool_output.onnxruntime import Event, kernels_in, precision_of, profile_of, split_calls

Shape = tuple[int, ...]
# Which input holds the weights.
_CONVOLUTIONS = {
    **dict.fromkeys(("Conv", "FusedConv", "NhwcConv", "NhwcFusedConv", "ConvInteger"), 1),
    "QLinearConv": 3,
}
# These may read their first input transposed.
_GEMMS = ("Gemm", "FusedGemm", "QGemm", "FusedMatMul")
_MATMULS = (
    *("MatMul", "MatMulInteger", "QLinearMatMul", "MatMulIntegerToFloat", "MatMulNBits"),
    "DynamicQuantizeMatMul",
)
_PLAIN = ("Gemm", "FusedGemm", "MatMul", "FusedMatMul")


def shapes(about: dict[str, Any], side: str) -> list[Shape]:
    """`side` is input or output. Weights that the kernel has packed are left out of the trace."""
    return [shape for tensor in about.get(f"{side}_type_shape", []) for shape in tensor.values()]


def _convolution(op: str, reads: list[Shape], writes: Shape) -> tuple[Shape, int] | None:
    weights = next(iter(reads[_CONVOLUTIONS[op] :]), ())
    # Where the weights are left out, a tensor that is added to the output can take their place.
    if not 3 <= len(weights) == len(writes) or weights == writes:
        return None
    return (weights, prod(weights[1:])) if weights[0] in (writes[1], writes[-1]) else None


def _matrix(op: str, reads: list[Shape], writes: Shape) -> tuple[Shape, int] | None:
    first = reads[0]
    if len(first) < 2 or len(writes) < 2 or not writes[-2]:
        return None
    inner = prod(first[-2:]) // writes[-2] if op in _GEMMS else first[-1]
    shown = [s for s in reads[1:2] if len(s) > 1 and sorted(s[-2:]) == sorted([inner, writes[-1]])]
    return shown[0] if shown else (inner, writes[-1]), inner


def _text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _with_packed(op: str, work: Work, weights: Shape, item_bytes: int) -> Work:
    """Packed weights are not in the trace's sizes. Unquantised ones are of the output's type."""
    if op not in _PLAIN or work.moved_bytes is None or work.weight_bytes is None:
        return Work(work.flops, None, None)
    packed_bytes = prod(weights) * item_bytes
    return Work(work.flops, work.moved_bytes + packed_bytes, work.weight_bytes + packed_bytes)


def _work(about: dict[str, Any], reads: list[Shape], writes: Shape) -> tuple[Work, list[Shape]]:
    """Returns the operands that its shape names too."""
    op, weight_bytes = about["op_name"], about.get("parameter_size")
    sizes = [about.get("activation_size"), weight_bytes, about.get("output_size")]
    moved_bytes = None if None in sizes else sum(filter(None, sizes))
    if op in (*_CONVOLUTIONS, *_GEMMS, *_MATMULS):
        product = (_convolution if op in _CONVOLUTIONS else _matrix)(op, reads, writes)
        if not product or not prod(writes):
            return Work(None, None, None), reads[:1]
        weights, macs_per_output = product
        work = Work(2 * prod(writes) * macs_per_output, moved_bytes, weight_bytes)
        if weights not in reads[1:]:
            work = _with_packed(op, work, weights, (sizes[2] or 0) // prod(writes))
        return work, [reads[0], weights]
    flops = plain_flops(op, reads[0], writes)
    if op in PICKERS:
        return Work(flops, sizes[2] and 2 * sizes[2], None), reads[:1]
    # An operator that is not known may have packed weights, and a renamer may move nothing.
    if op in (*RENAMERS, "Shape", "Size") or (flops is None and not op.endswith("Pool")):
        return Work(flops, None, None), reads[:1]
    return Work(flops, moved_bytes, weight_bytes), reads[:1]


def work_of(about: dict[str, Any]) -> dict[str, Any]:
    """Some of protocol.Layer's fields, from an event's arguments."""
    reads, written = shapes(about, "input"), shapes(about, "output")
    if not reads or not written:
        return {}
    work, operands = _work(about, reads, written[0])
    found = {
        "mflops": None if work.flops is None else work.flops / 1e6,
        "moved_bytes": work.moved_bytes,
        "weight_bytes": work.weight_bytes,
        "shape": f"{' * '.join(map(_text, operands))} -> {_text(written[0])}",
    }
    return {name: value for name, value in found.items() if value is not None}


TITLE = "ONNX Runtime profile"
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_Tensors = list[dict[str, Annotated[tuple[_Size, ...], msgspec.Meta(max_length=12)]]]
# As a graph's first kernel, these read an image.
_READS_IMAGES = ("Conv", "FusedConv", "NhwcConv", "ReorderInput", "Transpose", "QuantizeLinear")
_PROFILED = (
    "These calls ran under the profiler, which adds time to each kernel. A plain run is faster."
)
_WORK = (
    "Work is counted from the trace's shapes, which include any channels added as padding. It is "
    "unknown where it depends on attributes, or on weights that the trace leaves out."
)


class _Arguments(TypedDict, total=False):
    op_name: str
    provider: str
    node_index: str | int
    graph_index: str | int
    activation_size: _Count
    parameter_size: _Count
    output_size: _Count
    input_type_shape: _Tensors
    output_type_shape: _Tensors


class _Event(TypedDict, total=False):
    cat: str
    name: Required[str]
    tid: int
    ts: Required[int]
    dur: Required[_Count]
    args: _Arguments


def detect(source: Source) -> bool:
    signs = ('"model_run"', '"model_loading_', '"session_initialization"', '_kernel_time"')
    return source.is_json and source.has('"cat"') and any(map(source.has, signs))


def _decode(source: Source) -> tuple[list[Event], bool]:
    """The events, and whether the trace is cut short, as it is when its process is killed."""
    text = source.text.rstrip(", \t\r\n")
    for end, closing in ((None, ""), (None, "]"), (max(text.rfind("\n{"), 0), "]")):
        with suppress(ValueError, RecursionError):
            whole = text[:end].rstrip(", \t\r\n") + closing
            events = msgspec.json.decode(whole, type=list[_Event], strict=False)
            return cast(list[Event], events), bool(closing)
    return cast(list[Event], source.json(list[_Event])), False


def _check(source: Source, events: list[Event]) -> None:
    for index, event in enumerate(events, 1):
        if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
            for key in ("op_name", "provider"):
                if key not in event.get("args", {}):
                    raise source.error(f"event {index}, {event['name'][:60]!r}, has no {key}")


def _by_caller(events: list[Event]) -> list[list[Event]]:
    """Where threads call at once their events interleave, and each runs its own call's kernels."""
    spans = sorted((e["ts"], e["ts"] + e["dur"]) for e in events if e["name"] == "model_run")
    if all(end <= start for (_, end), (start, _) in pairwise(spans)):
        return [events]
    threads = defaultdict(list)
    for event in events:
        threads[event.get("tid")].append(event)
    return [own for own in threads.values() if any(e["name"] == "model_run" for e in own)]


def _image_hints(about: dict[str, Any]) -> dict[str, str]:
    dims = next(iter(shapes(about, "input")), ())
    is_input = about["op_name"] in _READS_IMAGES and about.get("activation_size")
    if not (is_input and len(dims) == 4 and all(dims) and {dims[1], dims[3]} & {1, 3}):
        return {}
    return {"batch": str(dims[0]), "shape": "x".join(map(str, dims[1:]))}


def _describe(source: Source, calls: list[list[Event]], call_ms: float) -> Draft:
    check_layer_count(source, max(map(len, calls)))
    found, call = profile_of(calls)
    draft = Draft(source.name, {"runtime": {"name": "onnxruntime"}, "timed_by": "runtime"})
    if len({sum(e["args"].get("activation_size", 0) for e in each[:1]) for each in calls}) > 1:
        draft.warnings.append("The calls' inputs differ in size, so their times are of a mixture.")
    else:
        for kernel, event in zip(found["kernels"], call, strict=True):
            kernel |= work_of(event["args"])
        first = next((e for e in call if e["args"]["op_name"] != "MemcpyFromHost"), call[0])
        draft.hints = _image_hints(first["args"])
        found["notes"].append(_WORK)
    places = Counter(kernel["place"] for kernel in found["kernels"] if kernel["place"] != "CPU")
    target = places.most_common(1)[0][0] if places else "CPU"
    draft.fields |= profile_fields(found | {"call_ms": call_ms}, target)
    if places:
        draft.fields["options"] = {"provider": target.lower()}
    # Of a part that a provider compiled, only the types at its edges show.
    if not any("kernel_" in kernel["op"].lower() for kernel in found["kernels"]):
        draft.fields["precision"] = precision_of(kernels_in(call)) or "unknown"
    return draft


@dataclass
class _Trace(Supplement):
    """Beside a run of onnxruntime_perf_test it gives the layers. Alone, it gives its calls too."""

    source: Source
    draft: Draft
    timings: dict[str, Any]

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        warnings = list(self.draft.warnings)
        LayerTable(self.source, "onnxruntime", self.draft).apply(drafts, answers)
        if drafts[-1] is self.draft:
            del self.draft.fields["latency_mean_ms"]
            self.draft.fields |= self.timings
            self.draft.warnings = [*warnings, _PROFILED]


def read(source: Source) -> Iterator[Supplement]:
    events, is_cut = _decode(source)
    _check(source, events)
    callers = [
        list(zip((e for e in own if e["name"] == "model_run"), split_calls(own), strict=False))
        for own in _by_caller([e for e in events if "cat" in e])
    ]
    every = [pair for caller in callers for pair in caller if pair[1]]
    if not every:
        raise source.no_timings("The trace ends before a call to the model does")
    warm = [pair for caller in callers for pair in caller[1:] if pair[1]]
    samples_ms = [run["dur"] / 1000 for run, _ in warm or every]
    draft = _describe(source, [call for _, call in warm or every], tidy(median(samples_ms)))
    run: dict[str, Any] = {"samples_ms": samples_ms, "warmup_calls": 0}
    if warm:
        run |= {"warmup_calls": len(every) - len(warm), "first_call_ms": every[0][0]["dur"] / 1000}
    else:
        draft.warnings.append("The trace has only a first call, which is slower than later ones.")
    if is_cut:
        draft.notes.append("The trace is cut short, so only its whole calls count.")
        source.notices.append(f"{source.name}: it is cut short, after {len(every)} whole calls")
    timings: dict[str, Any] = {"runs": [run], "timing_scope": "host"}
    if len(callers) > 1:
        timings |= {"scenario": "async", "concurrency": len(callers)}
    yield _Trace(source, draft, timings)
