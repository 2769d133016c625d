"""Turns the tables of Vela's debug database into layers."""

from __future__ import annotations

from collections import defaultdict
from typing import Dict, List, Mapping

from runners.protocol.result import Layer

Row = Dict[str, str]
Tables = Mapping[str, List[Row]]

NPU, CPU = "NPU", "CPU"
# Vela's names for operators, where ONNX has another.
_ONNX_OPS = {
    "Conv2D": "Conv",
    "DepthwiseConv2D": "Conv",
    "TransposeConv2D": "ConvTranspose",
    "FullyConnected": "Gemm",
    "AvgPool": "AveragePool",
    "Mean": "ReduceMean",
    "Relu6": "Clip",
}


def _by_id(tables: Tables, name: str) -> dict[str, Row]:
    return defaultdict(dict, {row["id"]: row for row in tables.get(name, [])})


def _count(row: Row, column: str) -> int:
    return int(row.get(column) or 0)


def _dims(detail: Row, tensor: str) -> list[int]:
    return [_count(detail, f"{tensor}_shape_{axis}") or 1 for axis in "nchw"]


def _shape(kind: str, detail: Row) -> str:
    """In ONNX's order of axes, so that a layer can be paired with its like in another result."""
    source, target = _dims(detail, "ifm"), _dims(detail, "ofm")
    text = "x".join(map(str, source))
    if kind in ("Conv2D", "DepthwiseConv2D"):
        groups = 1 if kind == "Conv2D" else source[1]
        text += f" * {target[1]}x{source[1] // groups}"
        text += f"x{detail['kernel_size_y']}x{detail['kernel_size_x']}"
        text += f" /{detail['kernel_stride_y']}" if _count(detail, "kernel_stride_y") > 1 else ""
        text += f" g{groups}" if groups > 1 else ""
    return f"{text} -> {'x'.join(map(str, target))}"


def _add_cycles(layer: Layer, row: Row, detail: Row, units: Row, clock_hz: float) -> None:
    # Vela's `npu_cycles` includes waiting for weights, so it is not the time spent computing.
    busy = max(_count(units, "mac_cycles"), _count(units, "ao_cycles"))
    accesses = [_count(row, column) for column in row if column.endswith("_ac")]
    layer.compute_cycles = busy if units else _count(row, "npu_cycles")
    layer.transfer_cycles = max(accesses, default=0)
    layer.time_ms = _count(row, "op_cycles") * 1000 / clock_hz
    layer.mflops = 2 * _count(row, "mac_count") / 1e6
    layer.weight_bytes = _count(detail, "weight_total_bytes")
    layer.precision = "int8" if detail.get("ifm_dtype") in ("Int8", "UInt8") else None


def read_layers(tables: Tables, clock_hz: float) -> list[Layer]:
    """An operator left to the CPU has no figures: Vela gives it zeros, as it can't know."""
    sources, groups = _by_id(tables, "source"), _by_id(tables, "group")
    details, units = _by_id(tables, "perf_debug"), _by_id(tables, "perf_debug_main")
    layers: list[Layer] = []
    positions: dict[str, int] = {}
    for row in tables.get("perf", []):
        key, kind = row["id"], row["operator"]
        original = sources[row["source_id"]].get("operator", kind)
        host = positions.get(groups[key].get("group_id", ""))
        if host is not None and not _count(row, "op_cycles"):
            positions[key] = host
            layers[host].implementation = f"{layers[host].implementation} + {kind}"
            continue
        positions[key] = len(layers)
        layer = Layer(row["name"], _ONNX_OPS.get(original, original), role="compute", place=CPU)
        if kind != "Passthrough":
            layer.place, layer.implementation = NPU, kind
            layer.shape = _shape(kind, details[key])
            _add_cycles(layer, row, details[key], units[key], clock_hz)
        layers.append(layer)
    for link in tables.get("perf_debug_conn", []):
        reader, maker = positions.get(link["id"]), positions.get(link["input_op_id"], len(layers))
        if reader is not None and maker < reader and maker not in layers[reader].after:
            layers[reader].after.append(maker)
    return layers


def is_float(tables: Tables) -> bool:
    return any(row.get("ifm_dtype", "").startswith("Float") for row in tables.get("perf_debug", []))
