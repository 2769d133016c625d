"""Finds out what an engine holds, from the builder's log and the layers that trtexec exports."""

import json
import re
from typing import Any, Dict, List, Optional

from runners.tool_output.kernels import overall_precision
from runners.tool_output.trtexec import EngineLayer, precision_of, profile_of
from runners.worker.messages import ExecutionFacts
from runners.worker.runtimes.base import BackendError

_ARITHMETIC = re.compile(r"conv(?!ert)|gemm|fullyconnected|matmul|matrixmul|correlation", re.I)
_IDLE = ("noop", "constant", "shape_call", "signal", "wait")
# These layers are whole subgraphs, which show only the types at their edges.
_OPAQUE = ("myelin", "dla")
_COPY = re.compile(r"reformat|(to|from) nvm|finish$", re.I)


def _is_fused(layer: EngineLayer) -> bool:
    name, sources = layer.get("Name", ""), str(layer.get("Metadata", "")).count("[ONNX Layer:")
    return sources > 1 or bool(re.search(r" \+ |^PWN\(.*,|^\{.*\.\.\.", name))


def _layers_in_log(log: str, place: str) -> Optional[List[str]]:
    """Returns the layers under the builder's "Layers running on" heading, if it has one."""
    section = re.split(f"Layers running on {place}.*\n", log, flags=re.I)
    if len(section) == 1:
        return None
    lines = [re.sub(r"^.*?\[TRT\] ?", "", line) for line in section[-1].splitlines()]
    tagged = [line for line in lines if line.startswith(f"[{place.capitalize()}Layer]")]
    if tagged or not lines or not lines[0].rstrip().endswith(","):
        return tagged
    # Release 7 writes one line, with a comma after each name.
    return [name for name in lines[0].split(",") if name.strip()]


def _dla_placement(layers: List[EngineLayer], log: str) -> Dict[str, int]:
    """Counts the layers on the DLA, and those that fell back to the GPU."""
    on_dla, on_gpu = _layers_in_log(log, "DLA"), _layers_in_log(log, "GPU")
    if on_dla is None or on_gpu is None:
        if not layers:
            raise BackendError("trtexec did not say which layers it put on the DLA.")
        on_dla = [layer["Name"] for layer in layers if layer["LayerType"] == "DLA"]
        on_gpu = [
            layer["Name"] for layer in layers if layer["LayerType"] not in ("DLA", "Reformat")
        ]
    # Copies in and out of the DLA's layout are no fallback.
    return {"DLA": len(on_dla), "GPU": sum(not _COPY.search(name) for name in on_gpu)}


def engine_facts(
    layers: List[EngineLayer], log: str, allowed_precision: str, on_dla: bool
) -> ExecutionFacts:
    """Returns the engine's precision, kernel counts and placement."""
    kernels = [layer for layer in layers if layer["LayerType"].lower() not in _IDLE]
    arithmetic = [layer for layer in kernels if _ARITHMETIC.search(layer["LayerType"])]
    precisions = list(filter(None, map(precision_of, arithmetic)))
    opaque = any(layer["LayerType"].lower() in _OPAQUE for layer in kernels)
    # The layers outside an opaque subgraph name the precision only if they include the allowed one.
    if precisions and not (opaque and allowed_precision not in precisions):
        precision, notes = overall_precision(precisions)
    else:
        precision = allowed_precision
        notes = [
            f"trtexec does not show what each layer computed in; {allowed_precision} was allowed."
        ]
    facts: ExecutionFacts = {"precision": precision, "notes": notes}
    if kernels:
        facts.update({"kernels": len(kernels), "fused_kernels": sum(map(_is_fused, kernels))})
    if on_dla:
        facts.update({"placement": _dla_placement(kernels, log), "target": "DLA"})
        if all(facts["placement"].values()):
            notes.append("TensorRT may count a whole subgraph on the DLA as one layer.")
    else:
        # An engine has nowhere else to run. If it does not show its layers, it counts as one.
        facts.update({"placement": {"GPU": len(kernels) or 1}, "target": "GPU"})
    return facts


def read_profile(text: str, layers: List[EngineLayer], log: str, on_dla: bool) -> Dict[str, Any]:
    """Returns the profile from the text that --exportProfile wrote."""
    try:
        head, *rows = json.loads(text, strict=False)
    except ValueError:
        raise BackendError(
            "trtexec's profile is not JSON: a node's name may hold a quote."
        ) from None
    profile = profile_of(rows, layers, log, on_dla)
    # It lists every reformat that it planned, with no time for those that it found no need for.
    kernels = [kernel for kernel in profile["kernels"] if kernel["time_ms"] or not kernel["role"]]
    return {**profile, "calls": head["count"] or None, "kernels": kernels}
