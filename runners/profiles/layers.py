"""Makes a result's layers and profile from a worker's reply and the graph's outline."""

from __future__ import annotations

from typing import Any, Sequence

from runners.outline import Node, Outline, Work
from runners.profiles.mapping import Mapping
from runners.protocol import Layer, LayerRole, Profile
from runners.worker.backends.base import Kernel

_ROLES: dict[str, LayerRole] = {
    "Transpose": "layout",
    **dict.fromkeys(("Cast", "CastLike", "QuantizeLinear", "DequantizeLinear"), "cast"),
}
_FLOAT_BITS = {"fp16": 16, "bf16": 16}
_PASSED_ON = ("tuned", "place", "precision", "implementation")
_MAX_NAME_CHARS = 300


def main_node(nodes: Sequence[Node]) -> Node:
    """The largest product, or else the first node that does the most."""

    def weight(node: Node) -> tuple[bool, bool, float]:
        flops = float("inf") if node.flops is None else node.flops
        return node.is_product, _ROLES.get(node.op) != "cast", flops

    return max(nodes, key=weight)


def describe_shape(node: Node, outline: Outline) -> str | None:
    """As protocol.Layer has it."""
    slots = (0, 3) if node.op in ("QLinearConv", "QLinearMatMul") else (0, 1)
    read = [name for slot, name in enumerate(node.inputs) if slot in slots]
    names = [*read[: 2 if node.is_product else 1], *node.outputs[:1]]
    shapes = [outline.tensors[name].shape for name in names]
    texts = ["x".join(map(str, shape)) or "scalar" for shape in shapes if shape is not None]
    if len(texts) < max(len(names), 2):
        return None
    strides, group = node.attributes.get("strides"), node.attributes.get("group", 1)
    extras = ""
    if isinstance(strides, list) and set(strides) - {1}:
        extras += "/" + "x".join(map(str, strides[:1] if len(set(strides)) == 1 else strides))
    if group != 1:
        extras += f" g{group}"
    return f"{' * '.join(texts[:-1])}{extras} -> {texts[-1]}"


def _role(nodes: Sequence[Node]) -> LayerRole | None:
    roles = {
        _ROLES.get(node.op, "compute") for node in nodes if node.flops != 0 or node.op in _ROLES
    }
    if not nodes:
        return None
    return "compute" if not roles or "compute" in roles else "cast" if "cast" in roles else "layout"


def _work(position: int, mapping: Mapping) -> Work:
    kernel, nodes, outline = mapping.kernels[position], mapping.nodes[position], mapping.outline
    if not nodes:
        flops = None if kernel.get("role") in (None, "compute") else 0
        return Work(flops, kernel.get("moved_bytes"), flops)
    if all(node.is_constant for node in nodes):
        # It was not folded away, so it does on every call what the outline leaves out.
        counts = [node.flops for node in nodes]
        return Work(None if None in counts else sum(filter(None, counts)), None, None)
    return outline.work_of(nodes, _FLOAT_BITS.get(kernel.get("precision", "")))


def _after(position: int, mapping: Mapping) -> list[int]:
    if "reads" in mapping.kernels[position]:
        return sorted(set(mapping.kernels[position]["reads"]))
    producers = mapping.outline.producers
    read = (producers.get(name) for node in mapping.nodes[position] for name in node.inputs)
    owners = {mapping.owners.get(node.name, position) for node in read if node}
    return sorted(owner for owner in owners if owner < position)


def _layer(position: int, mapping: Mapping) -> Layer:
    kernel, nodes, work = (
        mapping.kernels[position],
        mapping.nodes[position],
        _work(position, mapping),
    )
    main = main_node(nodes) if nodes else None
    return Layer(
        name=kernel["name"][:_MAX_NAME_CHARS],
        op=main.op if main else kernel.get("op"),
        time_ms=round(kernel["time_ms"], 6),
        mflops=None if work.flops is None else work.flops / 1e6,
        source_nodes=[node.name for node in nodes],
        source_ops=[node.op for node in nodes],
        role=kernel.get("role") or _role(nodes),
        shape=describe_shape(main, mapping.outline) if main else None,
        moved_bytes=work.moved_bytes,
        weight_bytes=work.weight_bytes,
        after=_after(position, mapping),
        **{name: kernel.get(name) for name in _PASSED_ON},
    )


def _gaps(layers: Sequence[Layer], mapping: Mapping) -> list[str]:
    live = [node for node in mapping.outline.nodes if not node.is_constant]
    lost = sum(node.name not in mapping.owners for node in live)
    strangers = sum(not x.source_nodes and x.role in (None, "compute") for x in layers)
    notes = []
    if strangers:
        notes.append(
            f"{strangers} of {len(layers)} kernels could not be traced to the graph's nodes, so "
            "their work is unknown."
        )
    if lost:
        notes.append(
            f"{lost} of {len(live)} nodes are in no layer: the runtime removed them, or does not "
            "say where they went."
        )
    return notes


def make_layers(
    kernels: Sequence[Kernel], outline: Outline | None
) -> tuple[list[Layer], list[str]]:
    """Returns notes too. Without an outline, the layers have times but no work."""
    mapping = Mapping(kernels, outline or Outline([], {}, [], []))
    layers = [_layer(position, mapping) for position in range(len(kernels))]
    return layers, _gaps(layers, mapping)


def read_profile(found: dict[str, Any], outline: Outline | None) -> tuple[list[Layer], Profile]:
    """`found` is what a back end's `profile` returned."""
    layers, notes = make_layers(found["kernels"], outline)
    notes = [*found.get("notes", ()), *notes]
    return layers, Profile(found["clock"], found.get("calls"), found.get("call_ms"), notes=notes)
