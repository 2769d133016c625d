"""Rewrites a model that was exported with a fixed batch.

Shapes can show that a rewrite is wrong, but not that it is right: a softmax across the batch
keeps its shape. The caller must still compare outputs with the original's.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from runners.formats.base import LoadedModel
from runners.formats.onnx.files import copy_weight_files, read_onnx
from runners.formats.onnx.graph import all_graphs, constants, names_read, operator
from runners.formats.onnx.shape_inference import Inferred, dims_of, forget_shapes, infer
from runners.formats.workload import BatchError
from runners.setting_names import setting

# The input that holds the shape of the node's output.
_TARGET_INPUT = {"Reshape": 1, "Resize": 3}


@dataclass(frozen=True)
class Rewrite:
    batch: int
    inputs: tuple[str, ...]
    targets: dict[str, list[int]]  # new constant shapes, by the output of the node that reads one
    inferred: Inferred


def plan_rewrite(
    skeleton: onnx.ModelProto,
    shapes: Mapping[str, tuple[int, ...]],
    batched: tuple[str, ...],
    exported: int,
    batch: int,
) -> Rewrite:
    def refuse(reason: str) -> BatchError:
        return BatchError(
            f"The model was exported with batch {exported} and cannot be rewritten to batch "
            f"{batch}: {reason}. Use {setting('--batch')} {exported}, or export it with a "
            "dynamic batch."
        )

    original = {n: (exported, *s[1:]) if n in batched else s for n, s in shapes.items()}
    before = infer(skeleton, original)
    targets = _new_targets(skeleton.graph, before, batched, exported, batch)
    trial = onnx.ModelProto()
    trial.CopyFrom(skeleton)
    _apply(trial, batch, batched, targets)
    after = infer(trial, shapes)
    if after.failure:
        raise refuse(f"shape inference fails at {after.failure}")
    for output in skeleton.graph.output:
        # Past an operator that onnx does not know, there is only the file's word to go by.
        old = before.dims(output.name) or dims_of(output.type)
        new = after.dims(output.name)
        scales = bool(old and old[0] == exported)
        if old and new and before.dims(output.name):
            scales = scales and new == (batch, *old[1:])
        if not scales:
            raise refuse(f"output {output.name!r} does not scale with the batch")
    return Rewrite(batch, batched, targets, after)


def folder_for_rewrites(model: LoadedModel, work_dir: Path) -> Path:
    """Returns the folder in which all rewrites of a model share one copy of its weight files."""
    folder = work_dir / f"rewritten-{model.file_sha256[:12]}"
    folder.mkdir(exist_ok=True)
    copy_weight_files(model.weight_files, model.path.parent, folder)
    return folder


def write_rewritten(model: LoadedModel, rewrite: Rewrite, work_dir: Path) -> Path:
    folder = folder_for_rewrites(model, work_dir)
    content = read_onnx(model.path)
    _apply(content, rewrite.batch, rewrite.inputs, rewrite.targets)
    path = folder / f"batch-{rewrite.batch}.onnx"
    path.write_bytes(content.SerializeToString())
    return path


def _new_targets(
    graph: onnx.GraphProto, before: Inferred, batched: tuple[str, ...], exported: int, batch: int
) -> dict[str, list[int]]:
    # A weight may be reshaped to [1, C, 1, 1] too, so follow the data from the inputs.
    data = set(batched)
    computed_from_shapes: set[str] = set()
    targets = {}
    for node in graph.node:
        op, read = operator(node), names_read(node)
        if op in ("Shape", "Size") or read & computed_from_shapes:
            computed_from_shapes.update(node.output)
        if op in ("Shape", "Size") or not read & data:
            continue
        data.update(node.output)
        slot = _TARGET_INPUT.get(op, len(node.input))
        if slot >= len(node.input) or node.input[slot] in computed_from_shapes:
            continue
        target = before.values.get(node.input[slot])
        if target is not None and target.ndim == 1 and target.size and target[0] == exported:
            targets[node.output[0]] = [batch, *target[1:].tolist()]
    return targets


def _apply(
    model: onnx.ModelProto, batch: int, inputs: tuple[str, ...], targets: Mapping[str, list[int]]
) -> None:
    graph = model.graph
    for value in (*(v for v in graph.input if v.name in inputs), *graph.output):
        for dim in value.type.tensor_type.shape.dim[:1]:
            dim.dim_value = batch
    del graph.value_info[:]
    for subgraph in list(all_graphs(model))[1:]:
        forget_shapes(subgraph)

    replaced = set()
    for node in graph.node:
        if operator(node) in _TARGET_INPUT and node.output[0] in targets:
            # A new constant each time, as another node may share the old one.
            name = f"{node.output[0]}/shape_for_batch_{batch}"
            target = numpy_helper.from_array(np.array(targets[node.output[0]], np.int64), name)
            graph.initializer.append(target)
            if model.ir_version < 4:  # initializers had to be inputs too
                graph.input.append(
                    helper.make_tensor_value_info(name, target.data_type, target.dims)
                )
            replaced.add(node.input[_TARGET_INPUT[node.op_type]])
            node.input[_TARGET_INPUT[node.op_type]] = name
    _drop_unused(graph, replaced & constants(graph).keys())


def _drop_unused(graph: onnx.GraphProto, names: set[str]) -> None:
    """Runtimes warn about constants that nothing reads."""
    unused = names.difference((v.name for v in graph.output), *map(names_read, graph.node))
    for values in (graph.initializer, graph.input):
        for index in reversed(range(len(values))):
            if values[index].name in unused:
                del values[index]
    for index in reversed(range(len(graph.node))):
        if unused.intersection(graph.node[index].output):
            del graph.node[index]
