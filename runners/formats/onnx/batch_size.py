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
from runners.formats.onnx.shape_inference import (
    InferredShapes,
    dims_of,
    forget_shapes,
    infer_shapes,
)
from runners.formats.workload import BatchError
from runners.setting_names import setting

# For each operator, the input at this index holds the shape of its output.
_SHAPE_INPUT_INDEX = {"Reshape": 1, "Resize": 3}


@dataclass(frozen=True)
class _Rewrite:
    """Lists the changes that give a model another batch size."""

    batch: int
    inputs: tuple[str, ...]
    # These are the new constant shapes, by the output of the node that reads each.
    targets: dict[str, list[int]]
    inferred: InferredShapes


def plan_rewrite(
    skeleton: onnx.ModelProto,
    shapes: Mapping[str, tuple[int, ...]],
    batched: tuple[str, ...],
    exported_batch: int,
    batch: int,
) -> _Rewrite:
    """Works out how to change the batch, or raises BatchError if the shapes show that it can't."""

    def batch_error(reason: str) -> BatchError:
        return BatchError(
            f"The model was exported with batch {exported_batch} and cannot be rewritten to batch "
            f"{batch}: {reason}. Use {setting('--batch')} {exported_batch}, "
            "or export it with a dynamic batch."
        )

    original = {n: (exported_batch, *s[1:]) if n in batched else s for n, s in shapes.items()}
    before = infer_shapes(skeleton, original)
    targets = _new_target_shapes(skeleton.graph, before, batched, exported_batch, batch)
    candidate = onnx.ModelProto()
    candidate.CopyFrom(skeleton)
    _apply_batch(candidate, batch, batched, targets)
    after = infer_shapes(candidate, shapes)
    if after.failure:
        raise batch_error(f"shape inference fails at {after.failure}")
    for output in skeleton.graph.output:
        # After an operator that onnx does not know, only the file's declared shape is available.
        old = before.dims(output.name) or dims_of(output.type)
        new = after.dims(output.name)
        scales_with_batch = bool(old and old[0] == exported_batch)
        if old and new and before.dims(output.name):
            scales_with_batch = scales_with_batch and new == (batch, *old[1:])
        if not scales_with_batch:
            raise batch_error(f"output {output.name!r} does not scale with the batch")
    return _Rewrite(batch, batched, targets, after)


def folder_for_rewrites(model: LoadedModel, work_dir: Path) -> Path:
    """Returns the folder in which all rewrites of a model share one copy of its weight files."""
    folder = work_dir / f"rewritten-{model.file_sha256[:12]}"
    folder.mkdir(exist_ok=True)
    copy_weight_files(model.weight_files, model.path.parent, folder)
    return folder


def write_rewritten(model: LoadedModel, rewrite: _Rewrite, work_dir: Path) -> Path:
    """Writes a copy of the model with the rewrite applied, and returns its path."""
    folder = folder_for_rewrites(model, work_dir)
    content = read_onnx(model.path)
    _apply_batch(content, rewrite.batch, rewrite.inputs, rewrite.targets)
    path = folder / f"batch-{rewrite.batch}.onnx"
    path.write_bytes(content.SerializeToString())
    return path


def _new_target_shapes(
    graph: onnx.GraphProto,
    before: InferredShapes,
    batched: tuple[str, ...],
    exported_batch: int,
    batch: int,
) -> dict[str, list[int]]:
    """Returns a new shape for each Reshape or Resize whose constant has the old batch in it."""
    # A weight may be reshaped to [1, C, 1, 1] too, so only data from the inputs is followed.
    data_names = set(batched)
    computed_from_shapes: set[str] = set()
    targets = {}
    for node in graph.node:
        op, read_names = operator(node), names_read(node)
        if op in ("Shape", "Size") or read_names & computed_from_shapes:
            computed_from_shapes.update(node.output)
        if op in ("Shape", "Size") or not read_names & data_names:
            continue
        data_names.update(node.output)
        input_index = _SHAPE_INPUT_INDEX.get(op, len(node.input))
        if input_index >= len(node.input) or node.input[input_index] in computed_from_shapes:
            continue
        target = before.values.get(node.input[input_index])
        if target is not None and target.ndim == 1 and target.size and target[0] == exported_batch:
            targets[node.output[0]] = [batch, *target[1:].tolist()]
    return targets


def _apply_batch(
    model: onnx.ModelProto, batch: int, inputs: tuple[str, ...], targets: Mapping[str, list[int]]
) -> None:
    """Changes a model's batch in place, in its inputs, outputs and constant shapes."""
    graph = model.graph
    for value in (*(v for v in graph.input if v.name in inputs), *graph.output):
        for dim in value.type.tensor_type.shape.dim[:1]:
            dim.dim_value = batch
    del graph.value_info[:]
    for subgraph in list(all_graphs(model))[1:]:
        forget_shapes(subgraph)

    replaced = set()
    for node in graph.node:
        if operator(node) in _SHAPE_INPUT_INDEX and node.output[0] in targets:
            # Each node gets a new constant, because another node may share the old one.
            name = f"{node.output[0]}/shape_for_batch_{batch}"
            target = numpy_helper.from_array(np.array(targets[node.output[0]], np.int64), name)
            graph.initializer.append(target)
            if model.ir_version < 4:  # Initializers then had to be inputs too.
                graph.input.append(
                    helper.make_tensor_value_info(name, target.data_type, target.dims)
                )
            replaced.add(node.input[_SHAPE_INPUT_INDEX[node.op_type]])
            node.input[_SHAPE_INPUT_INDEX[node.op_type]] = name
    _drop_unused(graph, replaced & constants(graph).keys())


def _drop_unused(graph: onnx.GraphProto, names: set[str]) -> None:
    """Removes those of the named constants that nothing reads, since runtimes warn about them."""
    unused = names.difference((v.name for v in graph.output), *map(names_read, graph.node))
    for values in (graph.initializer, graph.input):
        for index in reversed(range(len(values))):
            if values[index].name in unused:
                del values[index]
    for index in reversed(range(len(graph.node))):
        if unused.intersection(graph.node[index].output):
            del graph.node[index]
