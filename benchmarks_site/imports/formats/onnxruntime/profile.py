"""Reads the trace that ONNX Runtime writes with enable_profiling. Its times are in microseconds.

Each kernel's work, in operations and bytes, is computed as far as the trace's shapes allow.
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

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement, trim_float
from benchmarks_site.imports.formats.kernel_layers import check_layer_count, profile_fields
from benchmarks_site.imports.formats.merge import LayerTable
from runners.benchmark.profiles.mapping import VIEW_OPS
from runners.formats.onnx.operation_counts import non_product_flops
from runners.protocol.outline import PARTIAL_READ_OPERATORS, Work
from runners.tool_output.onnxruntime import Event, kernels_in, precision_of, profile_of, split_calls

Shape = tuple[int, ...]
# Each value is the index of the input that holds the weights.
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
_UNQUANTIZED = ("Gemm", "FusedGemm", "MatMul", "FusedMatMul")
TITLE = "ONNX Runtime profile"
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
_Tensors = list[dict[str, Annotated[tuple[_Size, ...], msgspec.Meta(max_length=12)]]]
# If one of these is a graph's first kernel, its input is an image.
_READS_IMAGES = ("Conv", "FusedConv", "NhwcConv", "ReorderInput", "Transpose", "QuantizeLinear")
_PROFILER_WARNING = (
    "These calls ran under the profiler, which adds time to each kernel. A plain run is faster."
)
_WORK_NOTE = (
    "Work is counted from the trace's shapes, which include any channels added as padding. It is "
    "unknown where it depends on attributes, or on weights that the trace leaves out."
)


def _tensor_shapes(arguments: dict[str, Any], side: str) -> list[Shape]:
    """Returns a kernel's shapes for the side "input" or "output".

    The trace leaves out weights that the kernel has packed.
    """
    return [
        shape for tensor in arguments.get(f"{side}_type_shape", []) for shape in tensor.values()
    ]


def _convolution_weights(op: str, inputs: list[Shape], output: Shape) -> tuple[Shape, int] | None:
    """Returns the weights' shape and the MACs for each output, or None if they are unknown."""
    weights = next(iter(inputs[_CONVOLUTIONS[op] :]), ())
    # Where the weights are left out, a tensor that is added to the output can take their place.
    if not 3 <= len(weights) == len(output) or weights == output:
        return None
    return (weights, prod(weights[1:])) if weights[0] in (output[1], output[-1]) else None


def _matmul_weights(op: str, inputs: list[Shape], output: Shape) -> tuple[Shape, int] | None:
    """Returns the second matrix's shape and the MACs for each output, or None if unknown."""
    first = inputs[0]
    if len(first) < 2 or len(output) < 2 or not output[-2]:
        return None
    inner = prod(first[-2:]) // output[-2] if op in _GEMMS else first[-1]
    shown = [s for s in inputs[1:2] if len(s) > 1 and sorted(s[-2:]) == sorted([inner, output[-1]])]
    return shown[0] if shown else (inner, output[-1]), inner


def _format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _add_packed_weights(op: str, work: Work, weights: Shape, item_bytes: int) -> Work:
    """Adds the bytes of packed weights, which the trace's sizes leave out.

    Their size is known only if they are not quantised, when they have the output's type.
    """
    if op not in _UNQUANTIZED or work.moved_bytes is None or work.weight_bytes is None:
        return Work(work.flops, None, None)
    packed_bytes = prod(weights) * item_bytes
    return Work(work.flops, work.moved_bytes + packed_bytes, work.weight_bytes + packed_bytes)


def _kernel_work(
    arguments: dict[str, Any], inputs: list[Shape], output: Shape
) -> tuple[Work, list[Shape]]:
    """Returns a kernel's work, and the operands to show in its shape."""
    op, weight_bytes = arguments["op_name"], arguments.get("parameter_size")
    sizes = [arguments.get("activation_size"), weight_bytes, arguments.get("output_size")]
    moved_bytes = None if None in sizes else sum(filter(None, sizes))
    if op in (*_CONVOLUTIONS, *_GEMMS, *_MATMULS):
        product = (_convolution_weights if op in _CONVOLUTIONS else _matmul_weights)(
            op, inputs, output
        )
        if not product or not prod(output):
            return Work(None, None, None), inputs[:1]
        weights, macs_per_output = product
        work = Work(2 * prod(output) * macs_per_output, moved_bytes, weight_bytes)
        if weights not in inputs[1:]:
            work = _add_packed_weights(op, work, weights, (sizes[2] or 0) // prod(output))
        return work, [inputs[0], weights]
    flops = non_product_flops(op, inputs[0], output)
    if op in PARTIAL_READ_OPERATORS:
        return Work(flops, sizes[2] and 2 * sizes[2], None), inputs[:1]
    # An unknown operator may have packed weights, and one such as Reshape may move nothing.
    if op in (*VIEW_OPS, "Shape", "Size") or (flops is None and not op.endswith("Pool")):
        return Work(flops, None, None), inputs[:1]
    return Work(flops, moved_bytes, weight_bytes), inputs[:1]


def _work_fields(arguments: dict[str, Any]) -> dict[str, Any]:
    """Returns a layer's fields for its work and its shape, from an event's arguments."""
    inputs, outputs = _tensor_shapes(arguments, "input"), _tensor_shapes(arguments, "output")
    if not inputs or not outputs:
        return {}
    work, operands = _kernel_work(arguments, inputs, outputs[0])
    fields = {
        "mflops": None if work.flops is None else work.flops / 1e6,
        "moved_bytes": work.moved_bytes,
        "weight_bytes": work.weight_bytes,
        "shape": f"{' * '.join(map(_format_shape, operands))} -> {_format_shape(outputs[0])}",
    }
    return {name: value for name, value in fields.items() if value is not None}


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
    phrases = ('"model_run"', '"model_loading_', '"session_initialization"', '_kernel_time"')
    return source.is_json and source.has('"cat"') and any(map(source.has, phrases))


def _decode(source: Source) -> tuple[list[Event], bool]:
    """Returns the events, and whether the trace is cut short, as when its process is killed."""
    text = source.text.rstrip(", \t\r\n")
    for end, closing in ((None, ""), (None, "]"), (max(text.rfind("\n{"), 0), "]")):
        with suppress(ValueError, RecursionError):
            whole = text[:end].rstrip(", \t\r\n") + closing
            events = msgspec.json.decode(whole, type=list[_Event], strict=False)
            return cast(list[Event], events), bool(closing)
    return cast(list[Event], source.json(list[_Event])), False


def _check_events(source: Source, events: list[Event]) -> None:
    for index, event in enumerate(events, 1):
        if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
            for key in ("op_name", "provider"):
                if key not in event.get("args", {}):
                    raise source.error(f"event {index}, {event['name'][:60]!r}, has no {key}")


def _split_by_thread(events: list[Event]) -> list[list[Event]]:
    """Returns the events of each calling thread, or all as one group if no calls overlap.

    When threads call at once, their events interleave, and each runs its own call's kernels.
    """
    spans = sorted((e["ts"], e["ts"] + e["dur"]) for e in events if e["name"] == "model_run")
    if all(end <= start for (_, end), (start, _) in pairwise(spans)):
        return [events]
    threads = defaultdict(list)
    for event in events:
        threads[event.get("tid")].append(event)
    return [
        thread_events
        for thread_events in threads.values()
        if any(e["name"] == "model_run" for e in thread_events)
    ]


def _image_hints(arguments: dict[str, Any]) -> dict[str, str]:
    """Returns hints of the batch and the shape, if the first kernel reads an image."""
    dims = next(iter(_tensor_shapes(arguments, "input")), ())
    is_input = arguments["op_name"] in _READS_IMAGES and arguments.get("activation_size")
    if not (is_input and len(dims) == 4 and all(dims) and {dims[1], dims[3]} & {1, 3}):
        return {}
    return {"batch": str(dims[0]), "shape": "x".join(map(str, dims[1:]))}


def _profile_draft(source: Source, calls: list[list[Event]], call_ms: float) -> Draft:
    check_layer_count(source, max(map(len, calls)))
    profile, call = profile_of(calls)
    draft = Draft(source.name, {"runtime": {"name": "onnxruntime"}, "timed_by": "runtime"})
    if len({sum(e["args"].get("activation_size", 0) for e in each[:1]) for each in calls}) > 1:
        draft.warnings.append("The calls' inputs differ in size, so their times are of a mixture.")
    else:
        for kernel, event in zip(profile["kernels"], call, strict=True):
            kernel |= _work_fields(event["args"])
        first = next((e for e in call if e["args"]["op_name"] != "MemcpyFromHost"), call[0])
        draft.hints = _image_hints(first["args"])
        profile["notes"].append(_WORK_NOTE)
    places = Counter(kernel["place"] for kernel in profile["kernels"] if kernel["place"] != "CPU")
    target = places.most_common(1)[0][0] if places else "CPU"
    draft.fields |= profile_fields(profile | {"call_ms": call_ms}, target)
    if places:
        draft.fields["options"] = {"provider": target.lower()}
    # For a subgraph that a provider compiled, the trace shows only the types at its edges.
    if not any("kernel_" in kernel["op"].lower() for kernel in profile["kernels"]):
        draft.fields["precision"] = precision_of(kernels_in(call)) or "unknown"
    return draft


@dataclass
class _Trace(Supplement):
    """A trace, which adds its layers to a perf_test run, or else is a result with its own calls."""

    source: Source
    draft: Draft
    timings: dict[str, Any]

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        warnings = list(self.draft.warnings)
        LayerTable(self.source, "onnxruntime", self.draft).apply(drafts, answers)
        if drafts[-1] is self.draft:
            del self.draft.fields["latency_mean_ms"]
            self.draft.fields |= self.timings
            self.draft.warnings = [*warnings, _PROFILER_WARNING]


def read(source: Source) -> Iterator[Supplement]:
    events, is_cut = _decode(source)
    _check_events(source, events)
    callers = [
        list(
            zip(
                (e for e in thread_events if e["name"] == "model_run"),
                split_calls(thread_events),
                strict=False,
            )
        )
        for thread_events in _split_by_thread([e for e in events if "cat" in e])
    ]
    all_calls = [pair for caller in callers for pair in caller if pair[1]]
    if not all_calls:
        raise source.no_timings("The trace ends before a call to the model does")
    warm_calls = [pair for caller in callers for pair in caller[1:] if pair[1]]
    samples_ms = [run["dur"] / 1000 for run, _ in warm_calls or all_calls]
    draft = _profile_draft(
        source, [call for _, call in warm_calls or all_calls], trim_float(median(samples_ms))
    )
    run: dict[str, Any] = {"samples_ms": samples_ms, "warmup_calls": 0}
    if warm_calls:
        run |= {
            "warmup_calls": len(all_calls) - len(warm_calls),
            "first_call_ms": all_calls[0][0]["dur"] / 1000,
        }
    else:
        draft.warnings.append("The trace has only a first call, which is slower than later ones.")
    if is_cut:
        draft.notes.append("The trace is cut short, so only its whole calls count.")
        source.notices.append(f"{source.name}: it is cut short, after {len(all_calls)} whole calls")
    timings: dict[str, Any] = {"runs": [run], "timing_scope": "host"}
    if len(callers) > 1:
        timings |= {"scenario": "async", "concurrency": len(callers)}
    yield _Trace(source, draft, timings)
