"""Reads what an engine holds, from the builder's log and, since 8.2, --exportLayerInfo.

Turns trtexec's --exportProfile into kernels, with what --exportLayerInfo says of each.
"""

import json
import re
from typing import Any, Dict, List, Mapping, Optional, Sequence

from runners.worker.messages import Facts
from runners.worker.runtimes.base import BackendError, Kernel
from runners.worker.runtimes.precision import overall_precision

Layer = Dict[str, Any]

# A type is written as Half, or as "Row major linear FP16 format".
_PRECISIONS = (
    ("int8", r"\bint8\b"),
    ("fp8", r"\bfp8\b"),
    ("bf16", r"\b(bf16|bfloat16)\b"),
    ("fp16", r"\b(fp16|half)\b"),
    ("fp32", r"\b(fp32|float)\b"),
)
_ARITHMETIC = re.compile(r"conv(?!ert)|gemm|fullyconnected|matmul|matrixmul|correlation", re.I)
_IDLE = ("noop", "constant", "shape_call", "signal", "wait")
# Whole subgraphs, which show only the types at their edges.
_OPAQUE = ("myelin", "dla")
_COPY = re.compile(r"reformat|(to|from) nvm|finish$", re.I)


def read_layers(text: str) -> List[Layer]:
    """Nothing, unless the layers are described and not just named."""
    try:
        layers = json.loads(text, strict=False)["Layers"]
    except (ValueError, KeyError):
        return []  # Some releases don't escape the names.
    return [layer for layer in layers if isinstance(layer, dict) and "LayerType" in layer]


def precision_of(layer: Layer) -> Optional[str]:
    tensor = (layer.get("Inputs") or [{}])[0]
    written = tensor.get("Datatype") or tensor.get("Format/Datatype", "")
    found = next((name for name, words in _PRECISIONS if re.search(words, written, re.I)), None)
    return "tf32" if found == "fp32" and "tf32" in layer.get("TacticName", "") else found


def _is_fused(layer: Layer) -> bool:
    name, sources = layer.get("Name", ""), str(layer.get("Metadata", "")).count("[ONNX Layer:")
    return sources > 1 or bool(re.search(r" \+ |^PWN\(.*,|^\{.*\.\.\.", name))


def _listed(log: str, place: str) -> Optional[List[str]]:
    """The layers under one of the builder's "Layers running on" headings, if it has one."""
    section = re.split(f"Layers running on {place}.*\n", log, flags=re.I)
    if len(section) == 1:
        return None
    lines = [re.sub(r"^.*?\[TRT\] ?", "", line) for line in section[-1].splitlines()]
    tagged = [line for line in lines if line.startswith(f"[{place.capitalize()}Layer]")]
    if tagged or not lines or not lines[0].rstrip().endswith(","):
        return tagged
    # Release 7 writes one line, with a comma after each name.
    return [name for name in lines[0].split(",") if name.strip()]


def _dla_placement(layers: List[Layer], log: str) -> Dict[str, int]:
    on_dla, on_gpu = _listed(log, "DLA"), _listed(log, "GPU")
    if on_dla is None or on_gpu is None:
        if not layers:
            raise BackendError("trtexec did not say which layers it put on the DLA.")
        on_dla = [layer["Name"] for layer in layers if layer["LayerType"] == "DLA"]
        on_gpu = [
            layer["Name"] for layer in layers if layer["LayerType"] not in ("DLA", "Reformat")
        ]
    # Copies in and out of the DLA's layout are no fallback.
    return {"DLA": len(on_dla), "GPU": sum(not _COPY.search(name) for name in on_gpu)}


def engine_facts(layers: List[Layer], log: str, allowed: str, on_dla: bool) -> Facts:
    kernels = [layer for layer in layers if layer["LayerType"].lower() not in _IDLE]
    arithmetic = [layer for layer in kernels if _ARITHMETIC.search(layer["LayerType"])]
    precisions = list(filter(None, map(precision_of, arithmetic)))
    opaque = any(layer["LayerType"].lower() in _OPAQUE for layer in kernels)
    # What is left outside a subgraph can add to what was allowed, but not speak for the whole.
    if precisions and not (opaque and allowed not in precisions):
        precision, notes = overall_precision(precisions)
    else:
        precision = allowed
        notes = [f"trtexec does not show what each layer computed in; {allowed} was allowed."]
    facts: Facts = {"precision": precision, "notes": notes}
    if kernels:
        facts.update({"kernels": len(kernels), "fused_kernels": sum(map(_is_fused, kernels))})
    if on_dla:
        facts.update({"placement": _dla_placement(kernels, log), "target": "DLA"})
        if all(facts["placement"].values()):
            notes.append("TensorRT may count a whole subgraph on the DLA as one layer.")
    else:
        # An engine has nowhere else to run. If it keeps its layers to itself, it counts as one.
        facts.update({"placement": {"GPU": len(kernels) or 1}, "target": "GPU"})
    return facts


_REFORMAT = re.compile(r"^Reformatting CopyNode|(in|out)put reformatter \d+$")
_COPY_SUFFIX = re.compile(r" ((to|from) nvm|finish|copy)$")
# As in "a + b", "a || b", "PWN(PWN(a), b)", "{a,b}" and "{ForeignNode[a...b]}".
_JOINTS = re.compile(r" \+ | \|\| |,|\.\.\.|PWN\(|ForeignNode\[|[(){}\]]")
_DLA_NOTE = (
    "A DLA works on its own, so trtexec times only the launch of its layers, and charges the wait "
    "to a layer after them."
)


def _role(name: str, layer: Layer) -> Optional[str]:
    if _COPY_SUFFIX.search(name):
        return "copy"
    if not (_REFORMAT.search(name) or layer.get("LayerType") == "Reformat"):
        return None
    written = precision_of({"Inputs": layer.get("Outputs")})
    return (
        "cast" if written not in (None, precision_of({"Inputs": layer.get("Inputs")})) else "layout"
    )


def _hints(name: str, layer: Layer) -> Kernel:
    if _REFORMAT.search(name) or _COPY_SUFFIX.search(name):
        return {}  # It is named after the layer that it serves.
    listed = re.findall(
        r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f\s]*(?:\[|$))", layer.get("Metadata", "")
    )
    parts = [name, *listed, *(part.strip() for part in _JOINTS.split(name))]
    outputs = [part[len("node_of_") :] for part in parts if part.startswith("node_of_")]
    if "(Unnamed Layer" in name:
        outputs += [tensor.get("Name", "") for tensor in layer.get("Outputs", ())]
    return {
        "nodes": [[part, re.sub(r"_myl\d+_\d+$", "", part)] for part in parts],
        "outputs": outputs,
    }


def _kernel(row: Mapping[str, Any], layer: Layer, on_dla: bool) -> Kernel:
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


def read_profile(text: str, layers: List[Layer], log: str, on_dla: bool) -> Dict[str, Any]:
    try:
        head, *rows = json.loads(text, strict=False)
    except ValueError:
        raise BackendError(
            "trtexec's profile is not JSON: a node's name may hold a quote."
        ) from None
    found = profile_of(rows, layers, log, on_dla)
    # It lists every reformat that it planned, with no time for those that it found no need for.
    kernels = [kernel for kernel in found["kernels"] if kernel["time_ms"] or not kernel["role"]]
    return {**found, "calls": head["count"] or None, "kernels": kernels}


def profile_of(
    rows: Sequence[Mapping[str, Any]], layers: List[Layer], log: str, on_dla: bool
) -> Dict[str, Any]:
    by_name = {layer["Name"]: layer for layer in layers}
    kernels = [_kernel(row, by_name.get(row["name"], {}), on_dla) for row in rows]
    has_dla = any(kernel["place"] == "DLA" for kernel in kernels)
    notes = [_DLA_NOTE] if has_dla else []
    if not all("medianMs" in row for row in rows):
        notes.append("This trtexec gives each layer's mean time, and no median.")
    if "auxiliary streams" in log:
        notes.append("Some layers run side by side, so their times add up to more than a call's.")
    return {"clock": "host" if has_dla else "device", "notes": notes, "kernels": kernels}
