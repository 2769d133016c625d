"""Makes a result's layers and profile from a worker's reply and the graph's outline.

Each kernel's work is counted with its tensors as the runtime holds them.
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any, Iterator, Sequence

from runners.benchmark.profiles.mapping import CASTS, RENAMERS, Mapping, computes, only_moves
from runners.protocol.outline import Node, Outline, Work
from runners.protocol.result import UNPRINTABLE, Layer, LayerRole, Profile
from runners.tool_output.kernels import Kernel

_FLOAT_BITS = {"fp16": 16, "bf16": 16}
_PASSED_ON = ("tuned", "place", "precision")
MAX_LAYER_NAME_CHARS = 300
# Half of what the site takes in one request, which leaves room for the samples.
MAX_LAYERS_BYTES = 16 * 2**20


def _is_shared(node: Node, mapping: Mapping) -> bool:
    """Says whether several kernels each apply the node as they read, as with DequantizeLinear."""
    owner, outline = mapping.owners.get(node.name), mapping.outline
    readers = {mapping.owners.get(reader.name) for reader in outline.live_readers(node)}
    writers = {mapping.owners.get(writer.name) for writer in outline.live_writers(node)}
    return owner is not None and only_moves(node) and len(readers) > 1 and owner not in writers


def _widened(outline: Outline) -> Outline:
    """Widens an fp16 file's tensors, for a runtime that has only fp32 kernels."""
    narrow = {n: t for n, t in outline.tensors.items() if t.is_float and t.item_bits == 16}
    wide = {name: replace(tensor, item_bits=32) for name, tensor in narrow.items()}
    return replace(outline, tensors={**outline.tensors, **wide}) if wide else outline


def kernel_work(mapping: Mapping) -> Iterator[Work]:
    shared = [node for node in mapping.loose.values() if _is_shared(node, mapping)]
    tensors = dict(mapping.outline.tensors)
    # Such a node's output is never written. Each reader takes its input instead.
    for node in shared:
        if node.op == "DequantizeLinear":
            tensors[node.outputs[0]] = tensors[node.inputs[0]]
    outline, unwritten = replace(mapping.outline, tensors=tensors), {node.name for node in shared}
    widened = _widened(outline)

    for kernel, listed in zip(mapping.kernels, mapping.nodes):
        nodes = [node for node in listed if node.name not in unwritten] or listed
        precision = kernel.get("precision") if computes(kernel) else None
        if not nodes:
            nothing = None if computes(kernel) else 0
            yield Work(nothing, kernel.get("moved_bytes"), nothing)
        elif all(node.is_constant for node in nodes):
            # It was not folded away, so it does on every call what the outline leaves out.
            counts = [node.flops for node in nodes]
            flops = None if None in counts else sum(filter(None, counts))
            yield Work(flops, kernel.get("moved_bytes"), None)
        elif all(node.op in RENAMERS for node in nodes):
            yield Work(0, None, 0)  # It may copy its input, or only give it another name.
        elif precision == "fp32":
            yield widened.work_of(nodes)
        else:
            yield outline.work_of(nodes, _FLOAT_BITS.get(precision or ""))


def main_node(nodes: Sequence[Node]) -> Node:
    """Returns the largest product, or else the first node that does the most."""
    # Between a DequantizeLinear and a QuantizeLinear, a node runs on integers and casts nothing.
    is_quantised = {"DequantizeLinear", "QuantizeLinear"} <= {node.op for node in nodes}

    def weight(node: Node) -> tuple[bool, float, bool]:
        flops = float("inf") if node.flops is None else node.flops
        if node.op in CASTS:
            flops = -1 if is_quantised else 0.5
        return node.is_product, flops, node.op not in RENAMERS

    return max(nodes, key=weight)


def describe_shape(node: Node, outline: Outline) -> str | None:
    """Writes the shape as protocol.Layer has it."""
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


def printable(name: str) -> str:
    return UNPRINTABLE.sub(" ", name)


def _role(main: Node) -> LayerRole:
    return "cast" if main.op in CASTS else "layout" if main.op == "Transpose" else "compute"


def _after(position: int, mapping: Mapping) -> list[int]:
    if "reads" in mapping.kernels[position]:
        return sorted(set(mapping.kernels[position]["reads"]))
    producers = mapping.outline.producers
    read = (producers.get(name) for node in mapping.nodes[position] for name in node.inputs)
    owners = {mapping.owners.get(node.name, position) for node in read if node}
    return sorted(owner for owner in owners if owner < position)


def _layer(position: int, mapping: Mapping, work: Work) -> Layer:
    kernel, nodes = mapping.kernels[position], mapping.nodes[position]
    main = main_node(nodes) if nodes else None
    return Layer(
        name=printable(kernel["name"])[:MAX_LAYER_NAME_CHARS],
        op=main.op if main else kernel.get("op"),
        time_ms=round(kernel["time_ms"], 6),
        mflops=None if work.flops is None else work.flops / 1e6,
        source_nodes=[printable(node.name) for node in nodes],
        source_ops=[node.op for node in nodes],
        role=kernel.get("role") or (_role(main) if main else None),
        shape=describe_shape(main, mapping.outline) if main else None,
        moved_bytes=work.moved_bytes,
        weight_bytes=work.weight_bytes,
        after=_after(position, mapping),
        implementation=printable(kernel.get("implementation") or "")[:MAX_LAYER_NAME_CHARS] or None,
        **{name: kernel.get(name) for name in _PASSED_ON},
    )


def _gaps(layers: Sequence[Layer], mapping: Mapping) -> list[str]:
    lost = sum(name not in mapping.owners for name in mapping.loose)
    bare = {at for at, x in enumerate(layers) if not x.source_nodes and x.role in (None, "compute")}
    parts, strangers = len(bare & mapping.parts), len(bare - mapping.parts)
    notes = []
    if strangers:
        notes.append(
            f"{strangers} of {len(layers)} kernels could not be traced to the graph's nodes, so "
            "their work is unknown."
        )
    if parts:
        notes.append(
            f"{parts} of {len(layers)} kernels did part of a node that is listed with another "
            "kernel, so their own work is unknown."
        )
    if lost:
        notes.append(
            f"{lost} of {len(mapping.needed)} nodes are in no layer: the runtime removed them, "
            "or does not say where they went."
        )
    return notes


def make_layers(
    kernels: Sequence[Kernel], outline: Outline | None
) -> tuple[list[Layer], list[str]]:
    """Returns notes too. Without an outline, the layers have times but no work."""
    mapping = Mapping(kernels, outline or Outline([], {}, [], []))
    layers = [_layer(at, mapping, work) for at, work in enumerate(kernel_work(mapping))]
    return layers, _gaps(layers, mapping)


def read_profile(found: dict[str, Any], outline: Outline | None) -> tuple[list[Layer], Profile]:
    """Reads what a back end's `profile` returned, and raises ValueError if it is of no use."""
    layers, notes = make_layers(found["kernels"], outline)
    if not layers:
        raise ValueError("The runtime reported no kernels.")
    if len(json.dumps([vars(layer) for layer in layers])) > MAX_LAYERS_BYTES:
        raise ValueError(f"Its {len(layers)} layers take more than {MAX_LAYERS_BYTES >> 20} MiB.")
    notes = [*found.get("notes", ()), *notes]
    return layers, Profile(found["clock"], found.get("calls"), found.get("call_ms"), notes=notes)
