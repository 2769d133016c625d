"""Reads the trace that ONNX Runtime's profiler writes: where kernels ran, and for how long."""

import re
from statistics import median
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from runners.tool_output.kernels import Kernel, overall_precision

Event = Dict[str, Any]

KERNEL_SUFFIX = "_kernel_time"
ROLES = {
    **dict.fromkeys(("ReorderInput", "ReorderOutput", "Transpose"), "layout"),
    **dict.fromkeys(("Cast", "QuantizeLinear", "DequantizeLinear"), "cast"),
    **dict.fromkeys(("MemcpyFromHost", "MemcpyToHost"), "copy"),
}
# These providers' kernels return once they are queued. The others' return when they are done.
_GPU_PLACES = ("CUDA", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX", "Dml", "WebGpu", "Js")
_HOST_NOTE = (
    "These are the times that the host took to launch each kernel, and not the GPU's. ONNX "
    "Runtime has those only if it was built with --enable_cuda_profiling. --runtime tensorrt has "
    "them too."
)
_TENSORRT_NOTE = (
    "Each part of the graph that TensorRT took is one layer, since ONNX Runtime can't see inside "
    "it. For the layers within, use --runtime tensorrt."
)
_PRODUCT = re.compile(r"Conv|Gemm|MatMul|Attention|LSTM|GRU|Einsum")
_QUANTISED = re.compile(r"^Q[A-Z]|Integer|DynamicQuantize")
_FLOATS = {"float": "fp32", "float16": "fp16", "bfloat16": "bf16"}


class KernelEvent(NamedTuple):
    op: str
    place: str
    input_type: Optional[str]


def place_of(provider: str) -> str:
    """Returns a provider's short name, such as "CUDA"."""
    return provider.replace("ExecutionProvider", "")


def _input_type(args: Dict[str, Any]) -> Optional[str]:
    first_input: Dict[str, Any] = next(iter(args.get("input_type_shape", [])), {})
    return next(iter(first_input), None)


def _kernel_precision(args: Dict[str, Any]) -> Optional[str]:
    """Returns what a kernel computed in, from the arguments of its event."""
    if args["op_name"].endswith("Bits"):
        return None
    input_type = _input_type(args) or ""
    is_int8 = _QUANTISED.search(args["op_name"]) or input_type in ("int8", "uint8")
    return "int8" if is_int8 else _FLOATS.get(input_type)


def kernels_in(events: List[Dict[str, Any]]) -> List[KernelEvent]:
    """Returns the kernels in a trace, without the copies to and from a GPU."""
    kernels = []
    for event in events:
        if event.get("cat") == "Node" and event["name"].endswith("_kernel_time"):
            args = event["args"]
            kernels.append(
                KernelEvent(args["op_name"], place_of(args["provider"]), _input_type(args))
            )
    # The GPU's provider owns the copies even when all the work stays on the CPU.
    return [kernel for kernel in kernels if not kernel.op.startswith("Memcpy")]


def layer_precisions(kernels: List[KernelEvent]) -> List[str]:
    """Returns the precision of each product, or of each other kernel if there is no product.

    This may differ from the file's, as ONNX Runtime silently casts to fp32 where it lacks a kernel.
    """
    products = [kernel for kernel in kernels if _PRODUCT.search(kernel.op)]
    if any(kernel.op.endswith("Bits") for kernel in products):
        return []
    precisions = (
        "int8" if _QUANTISED.search(kernel.op) else _FLOATS.get(kernel.input_type or "")
        for kernel in products or [kernel for kernel in kernels if kernel.op != "Cast"]
    )
    return list(filter(None, precisions))


def precision_of(kernels: List[KernelEvent]) -> Optional[str]:
    layers = layer_precisions(kernels)
    return overall_precision(layers)[0] if layers else None


def split_calls(events: List[Event]) -> List[List[Event]]:
    """Returns each call's node events, with the GPU's own events for each under `launched`."""
    calls: List[List[Event]] = [[]]
    parent = None
    for event in events:
        args = event.get("args", {})
        if event.get("cat") == "Kernel":
            # CUPTI's events follow the node that launched them, and repeat its operator.
            if parent and args.get("op_name") == parent["args"]["op_name"]:
                parent["launched"].append(event)
            continue
        parent = None
        if event["name"] == "model_run":
            calls.append([])
        elif event.get("cat") == "Node" and event["name"].endswith(KERNEL_SUFFIX):
            parent = {**event, "launched": []}
            # Events are written as they end, so a loop's comes after those of its body.
            while calls[-1] and calls[-1][-1]["ts"] > event["ts"]:
                parent["launched"] += calls[-1].pop()["launched"]
            calls[-1].append(parent)
    return calls[:-1]


def node_key(event: Event) -> Tuple[str, Any]:
    """Returns a key that identifies the event's node from one call to the next."""
    args = event["args"]
    return event["name"], args.get("node_index", args.get("graph_index"))


def _is_on_gpu(event: Event) -> bool:
    return place_of(event["args"]["provider"]) in _GPU_PLACES


def _has_gpu_times(call: List[Event]) -> bool:
    """Says whether the call has all of its GPU events.

    A Reshape launches nothing, but a product with no GPU event means that some events were lost.
    """
    products = [
        event for event in call if re.search("Conv|Gemm|MatMul|TRTKernel", event["args"]["op_name"])
    ]
    is_whole = all(event["launched"] for event in products if _is_on_gpu(event))
    return is_whole and any(event["launched"] for event in call)


def _kernel(event: Event) -> Kernel:
    args, name = event["args"], event["name"][: -len(KERNEL_SUFFIX)]
    op = args["op_name"]
    kernel = {"name": name, "op": op, "place": place_of(args["provider"])}
    if kernel["place"] != "Tensorrt":  # Only the types at its edges show.
        kernel["precision"] = _kernel_precision(args)
    if op in ROLES:
        kernel["role"] = ROLES[op]
        sizes = [args.get(key) for key in ("activation_size", "output_size")]
        kernel["moved_bytes"] = sum(map(int, sizes)) if all(sizes) else None
    if event["launched"]:
        kernel["implementation"] = max(event["launched"], key=lambda event: event["dur"])["name"]
    else:
        kernel["implementation"] = f"{op} (NCHWc)" if "_nchwc" in name else op
    return kernel


def profile_of(calls: List[List[Event]]) -> Tuple[Dict[str, Any], List[Event]]:
    """Returns the profile, as far as the trace alone shows it, and each kernel's event."""
    on_gpu = any(map(_is_on_gpu, calls[-1]))
    with_gpu_times = [call for call in calls if _has_gpu_times(call)] if on_gpu else []
    calls = with_gpu_times or calls
    times_us: Dict[Tuple[str, Any], List[float]] = {}
    for event in (event for call in calls for event in call):
        timed = event["launched"] if with_gpu_times and _is_on_gpu(event) else [event]
        times_us.setdefault(node_key(event), []).append(sum(part["dur"] for part in timed))

    kernels = [
        {**_kernel(event), "time_ms": median(times_us[node_key(event)]) / 1000}
        for event in calls[-1]
    ]
    is_host = on_gpu and not with_gpu_times
    notes = [_HOST_NOTE] if is_host else []
    if any(kernel["place"] == "Tensorrt" for kernel in kernels):
        notes.append(_TENSORRT_NOTE)
    clock = "host" if is_host else "device"
    return {"clock": clock, "calls": len(calls), "notes": notes, "kernels": kernels}, calls[-1]
