"""Reads each kernel's time from ONNX Runtime's trace, and its nodes from the optimised graph."""

import json
import re
from pathlib import Path
from statistics import median
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

from runners.worker.protobuf import open_graph
from runners.worker.runtimes.base import BackendError, Kernel
from runners.worker.runtimes.onnxruntime.evidence import kernel_precision, place_of

Event = Dict[str, Any]

_SUFFIX = "_kernel_time"
_ROLES = {
    **dict.fromkeys(("ReorderInput", "ReorderOutput", "Transpose"), "layout"),
    **dict.fromkeys(("Cast", "QuantizeLinear", "DequantizeLinear"), "cast"),
    **dict.fromkeys(("MemcpyFromHost", "MemcpyToHost"), "copy"),
}
# Their kernels return once they are queued. Other providers' return when they are done.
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


class GraphNode(NamedTuple):
    name: str
    op: str
    inputs: List[str]
    outputs: List[str]
    activation: Optional[str]


def read_graph(path: Path) -> List[GraphNode]:
    """Nothing, if none was saved."""
    if not path.exists() or not path.stat().st_size:
        return []
    with open_graph(str(path)) as graph:
        return [
            GraphNode(
                "".join(node.texts(3)),
                "".join(node.texts(4)),
                node.texts(1),
                node.texts(2),
                next(
                    (a.texts(4)[0] for a in node.children(5) if a.texts(1) == ["activation"]), None
                ),
            )
            for node in graph.children(1)
        ]


def split_calls(events: List[Event]) -> List[List[Event]]:
    """Each call's node events, with the GPU's own events for each under `launched`."""
    calls: List[List[Event]] = [[]]
    parent = None
    for event in events:
        about = event.get("args", {})
        if event.get("cat") == "Kernel":
            # CUPTI's events follow the node that launched them, and repeat its operator.
            if parent and about.get("op_name") == parent["args"]["op_name"]:
                parent["launched"].append(event)
            continue
        parent = None
        if event["name"] == "model_run":
            calls.append([])
        elif event.get("cat") == "Node" and event["name"].endswith(_SUFFIX):
            parent = {**event, "launched": []}
            # Events are written as they end, so a loop's comes after those of its body.
            while calls[-1] and calls[-1][-1]["ts"] > event["ts"]:
                parent["launched"] += calls[-1].pop()["launched"]
            calls[-1].append(parent)
    return calls[:-1]


def _key(event: Event) -> Tuple[str, Any]:
    about = event["args"]
    return event["name"], about.get("node_index", about.get("graph_index"))


def _is_on_gpu(event: Event) -> bool:
    return place_of(event["args"]["provider"]) in _GPU_PLACES


def _has_gpu_times(call: List[Event]) -> bool:
    """A Reshape launches nothing, but a product with no GPU event means that some were lost."""
    products = [e for e in call if re.search("Conv|Gemm|MatMul|TRTKernel", e["args"]["op_name"])]
    is_whole = all(event["launched"] for event in products if _is_on_gpu(event))
    return is_whole and any(event["launched"] for event in call)


def _spellings(name: str) -> List[str]:
    """A name as it stands, and without what ONNX Runtime's passes add."""
    bare = re.sub(r"^InsertedPrecisionFreeCast_", "", name)
    return [name, bare, re.sub(r"(_token_\d+)+$", "", bare)]


def _hints(name: str, op: str, node: Optional[GraphNode]) -> Kernel:
    blocked = re.fullmatch(r"(.*)_nchwc(_token_\d+)?", _spellings(name)[1])
    outputs: List[Any] = [_spellings(output)[:2] for output in (node.outputs if node else ())]
    if blocked:
        # It is named after the tensor that it wrote before a sum and an activation were fused.
        outputs.append([blocked.group(1), re.sub(r"_(bn|mul)$", "", blocked.group(1))])
    # An added Transpose is just called Transpose_token_7, whatever else has that name.
    hints: Kernel = {"nodes": [name if op in _ROLES else _spellings(name)], "outputs": outputs}
    if node and node.op == "Conv" and blocked:
        has_sum = any(node.inputs[3:])
        hints["then"] = list(filter(None, ["Add" if has_sum else None, node.activation]))
    elif re.match("QLinear|QGemm", op):
        hints["then"] = ["Relu", "Clip", "QuantizeLinear"]
    if node and op not in _ROLES:
        hints["like"] = re.sub("^(QLinear|Nhwc|Fused|Q(?=Gemm))+", "", op)
        hints["inputs"] = node.inputs
    return hints


def _graph_nodes(
    call: List[Event], saved: List[GraphNode], given: List[GraphNode]
) -> List[Optional[GraphNode]]:
    """Finds unnamed nodes by their places: a graph is saved in the order that it runs in.

    But one that no pass changed is saved as it was given, and so in the order of its indices.
    """
    names = [event["name"][: -len(_SUFFIX)] for event in call]
    indices = [int(_key(event)[1] or 0) for event in call]
    is_unchanged = [n.outputs for n in saved] == [n.outputs for n in given if n.op != "Constant"]
    if is_unchanged and sorted(indices) == list(range(len(saved))):
        saved = [saved[index] for index in indices]
    ran = [(event["args"]["op_name"], name) for event, name in zip(call, names)]
    if len(ran) == len(saved) and all(
        node.op == op and node.name in ("", name) for node, (op, name) in zip(saved, ran)
    ):
        return list(saved)
    by_name = {node.name: node for node in saved}
    return [by_name.get(name) for name in names]


def _kernel(event: Event) -> Kernel:
    about, name = event["args"], event["name"][: -len(_SUFFIX)]
    op = about["op_name"]
    kernel = {"name": name, "op": op, "place": place_of(about["provider"])}
    if kernel["place"] != "Tensorrt":  # Only the types at its edges show.
        kernel["precision"] = kernel_precision(about)
    if op in _ROLES:
        kernel["role"] = _ROLES[op]
        sizes = [about.get(key) for key in ("activation_size", "output_size")]
        kernel["moved_bytes"] = sum(map(int, sizes)) if all(sizes) else None
    if event["launched"]:
        kernel["implementation"] = max(event["launched"], key=lambda e: e["dur"])["name"]
    else:
        kernel["implementation"] = f"{op} (NCHWc)" if "_nchwc" in name else op
    return kernel


def profile_of(calls: List[List[Event]]) -> Tuple[Dict[str, Any], List[Event]]:
    """What the trace alone says, and the event of each of its kernels."""
    on_gpu = any(map(_is_on_gpu, calls[-1]))
    with_gpu_times = [call for call in calls if _has_gpu_times(call)] if on_gpu else []
    calls = with_gpu_times or calls
    times_us: Dict[Tuple[str, Any], List[float]] = {}
    for event in (event for call in calls for event in call):
        timed = event["launched"] if with_gpu_times and _is_on_gpu(event) else [event]
        times_us.setdefault(_key(event), []).append(sum(part["dur"] for part in timed))

    kernels = [{**_kernel(e), "time_ms": median(times_us[_key(e)]) / 1000} for e in calls[-1]]
    is_host = on_gpu and not with_gpu_times
    notes = [_HOST_NOTE] if is_host else []
    if any(kernel["place"] == "Tensorrt" for kernel in kernels):
        notes.append(_TENSORRT_NOTE)
    clock = "host" if is_host else "device"
    return {"clock": clock, "calls": len(calls), "notes": notes, "kernels": kernels}, calls[-1]


def read_profile(
    trace_path: Path, graph_path: Path, model_path: Path, warmups: int
) -> Dict[str, Any]:
    events = json.loads(trace_path.read_text("utf-8", "replace"), strict=False)
    calls = split_calls(events)[warmups:]
    if not calls:
        raise BackendError("ONNX Runtime's profiler ran out of room before the warm-up ended.")
    found, call = profile_of(calls)
    nodes = _graph_nodes(call, read_graph(graph_path), read_graph(model_path))
    writers = {name: at for at, node in enumerate(nodes) if node for name in node.outputs if name}
    for kernel, node in zip(found["kernels"], nodes):
        kernel.update(_hints(kernel["name"], kernel["op"], node))
        if node and all(nodes):
            kernel["reads"] = sorted({writers[n] for n in node.inputs if n in writers})
    return found
