"""Counts each kernel's work, with its tensors as the runtime holds them."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterator

from runners.outline import Node, Outline, Work
from runners.profiles.mapping import Mapping
from runners.profiles.naming import RENAMERS, computes, only_moves

_FLOAT_BITS = {"fp16": 16, "bf16": 16}


def _is_shared(node: Node, mapping: Mapping) -> bool:
    """Whether several kernels each apply it as they read, as they do a DequantizeLinear."""
    owner, outline = mapping.owners.get(node.name), mapping.outline
    readers = {mapping.owners.get(reader.name) for reader in outline.live_readers(node)}
    writers = {mapping.owners.get(writer.name) for writer in outline.live_writers(node)}
    return owner is not None and only_moves(node) and len(readers) > 1 and owner not in writers


def _widened(outline: Outline) -> Outline:
    """For an fp16 file on a runtime that has only fp32 kernels."""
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
