"""Turns trtexec's --exportProfile into kernels, with what --exportLayerInfo says of each."""

import json
import re
from typing import Any, Dict, List, Mapping, Optional, Sequence

from runners.worker.backends.base import BackendError, Kernel
from runners.worker.backends.trtexec.layers import Layer, precision_of

_REFORMAT = re.compile(r"^Reformatting CopyNode|(in|out)put reformatter \d+$")
_COPY = re.compile(r" ((to|from) nvm|finish|copy)$")
# As in "a + b", "a || b", "PWN(PWN(a), b)", "{a,b}" and "{ForeignNode[a...b]}".
_JOINTS = re.compile(r" \+ | \|\| |,|\.\.\.|PWN\(|ForeignNode\[|[(){}\]]")
_DLA_NOTE = (
    "A DLA works on its own, so trtexec times only the launch of its layers, and charges the wait "
    "to a layer after them."
)


def _role(name: str, layer: Layer) -> Optional[str]:
    if _COPY.search(name):
        return "copy"
    if not (_REFORMAT.search(name) or layer.get("LayerType") == "Reformat"):
        return None
    written = precision_of({"Inputs": layer.get("Outputs")})
    return (
        "cast" if written not in (None, precision_of({"Inputs": layer.get("Inputs")})) else "layout"
    )


def _hints(name: str, layer: Layer) -> Kernel:
    if _REFORMAT.search(name) or _COPY.search(name):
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
