"""Reads what TensorRT's trtexec prints and exports: its log, times, layers and profile."""

import json
import re
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence

from runners.tool_output.kernels import Kernel

# One layer of --exportLayerInfo, which trtexec has had since 8.2.
EngineLayer = Dict[str, Any]

_MAX_CAUSES = 4
# A type is written as Half, or as "Row major linear FP16 format".
_PRECISIONS = (
    ("int8", r"\bint8\b"),
    ("fp8", r"\bfp8\b"),
    ("bf16", r"\b(bf16|bfloat16)\b"),
    ("fp16", r"\b(fp16|half)\b"),
    ("fp32", r"\b(fp32|float)\b"),
)
_REFORMAT = re.compile(r"^Reformatting CopyNode|(in|out)put reformatter \d+$")
_COPY_SUFFIX = re.compile(r" ((to|from) nvm|finish|copy)$")
# These separate the nodes in a fused layer's name, as in "a + b", "a || b", "PWN(PWN(a), b)",
# "{a,b}" and "{ForeignNode[a...b]}".
_NAME_SEPARATORS = re.compile(r" \+ | \|\| |,|\.\.\.|PWN\(|ForeignNode\[|[(){}\]]")
_DLA_NOTE = (
    "A DLA works on its own, so trtexec times only the launch of its layers, and charges the wait "
    "to a layer after them."
)


def banner_version(log: str) -> Optional[str]:
    """Returns the version in trtexec's banner, such as 8.2.1 for v8201 or 10.16.0 for v101600.

    Release 7 has no number in its banner, and gives None.
    """
    banner = re.search(r"\[TensorRT v(?:(\d\d)(\d\d)(\d\d)|(\d)(\d)(\d\d))\]", log)
    return ".".join(str(int(part)) for part in banner.groups() if part) if banner else None


def error_cause(log: str) -> str:
    """Returns the first errors in a log, since later ones only say which step gave up."""
    errors = re.findall(r"(?:\[[EF]\] (?:\[TRT\] )?|^(?=ERROR: |Cuda failure))(.*\S)", log, re.M)
    distinct = sorted(set(errors), key=errors.index)[:_MAX_CAUSES]
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith("&&&&")]
    return " / ".join(distinct or lines[-1:])


class TrtexecCall(NamedTuple):
    """This is one call in the trace that trtexec exports with --exportTimes."""

    start_ms: float  # of its kernels, since the trace began
    end_ms: float
    latency_ms: float  # the copy in, the kernels and the copy out
    copies_ms: float


def read_call(row: Mapping[str, Any]) -> TrtexecCall:
    # Release 7 has the shorter names.
    copies_ms = sum(row.get(key, 0) for key in ("h2dMs", "d2hMs", "inMs", "outMs"))
    return TrtexecCall(row["startComputeMs"], row["endComputeMs"], row["latencyMs"], copies_ms)


def read_calls(text: str) -> List[TrtexecCall]:
    return [read_call(row) for row in json.loads(text)]


def read_layers(text: str) -> List[EngineLayer]:
    """Returns the layers, or none if they are only named and not described."""
    try:
        layers = json.loads(text, strict=False)["Layers"]
    except (ValueError, KeyError):
        return []  # Some releases don't escape the names.
    return [layer for layer in layers if isinstance(layer, dict) and "LayerType" in layer]


def precision_of(layer: EngineLayer) -> Optional[str]:
    """Returns the precision of the layer's first input, or None if it is not shown."""
    tensor = (layer.get("Inputs") or [{}])[0]
    type_name = tensor.get("Datatype") or tensor.get("Format/Datatype", "")
    precision = next(
        (name for name, words in _PRECISIONS if re.search(words, type_name, re.I)), None
    )
    return "tf32" if precision == "fp32" and "tf32" in layer.get("TacticName", "") else precision


def _role(name: str, layer: EngineLayer) -> Optional[str]:
    if _COPY_SUFFIX.search(name):
        return "copy"
    if not (_REFORMAT.search(name) or layer.get("LayerType") == "Reformat"):
        return None
    type_name = precision_of({"Inputs": layer.get("Outputs")})
    return (
        "cast"
        if type_name not in (None, precision_of({"Inputs": layer.get("Inputs")}))
        else "layout"
    )


def _hints(name: str, layer: EngineLayer) -> Kernel:
    """Returns the hints that lead from a layer to its ONNX nodes."""
    if _REFORMAT.search(name) or _COPY_SUFFIX.search(name):
        return {}  # It is named after the layer that it serves.
    listed = re.findall(
        r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f\s]*(?:\[|$))", layer.get("Metadata", "")
    )
    parts = [name, *listed, *(part.strip() for part in _NAME_SEPARATORS.split(name))]
    outputs = [part[len("node_of_") :] for part in parts if part.startswith("node_of_")]
    if "(Unnamed Layer" in name:
        outputs += [tensor.get("Name", "") for tensor in layer.get("Outputs", ())]
    return {
        "nodes": [[part, re.sub(r"_myl\d+_\d+$", "", part)] for part in parts],
        "outputs": outputs,
    }


def _kernel(row: Mapping[str, Any], layer: EngineLayer, on_dla: bool) -> Kernel:
    name = row["name"]
    is_dla = layer.get("LayerType") == "DLA" if layer else on_dla and name.startswith("{")
    return {
        "name": name,
        "time_ms": row.get("medianMs", row["averageMs"]),
        "op": layer.get("LayerType"),
        "place": "DLA" if is_dla else "GPU",
        "precision": precision_of(layer),
        "implementation": layer.get("TacticName") or None,
        "role": _role(name, layer),
        **_hints(name, layer),
    }


def profile_of(
    rows: Sequence[Mapping[str, Any]], layers: List[EngineLayer], log: str, on_dla: bool
) -> Dict[str, Any]:
    """Returns a profile from the rows of --exportProfile and the engine's layers."""
    by_name = {layer["Name"]: layer for layer in layers}
    kernels = [_kernel(row, by_name.get(row["name"], {}), on_dla) for row in rows]
    has_dla = any(kernel["place"] == "DLA" for kernel in kernels)
    notes = [_DLA_NOTE] if has_dla else []
    if not all("medianMs" in row for row in rows):
        notes.append("This trtexec gives each layer's mean time, and no median.")
    if "auxiliary streams" in log:
        notes.append("Some layers run side by side, so their times add up to more than a call's.")
    return {"clock": "host" if has_dla else "device", "notes": notes, "kernels": kernels}
