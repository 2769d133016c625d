"""Exposes the tensors inside a graph that the checks of its outputs need.

These are the scores that feed each TopK, ArgMax and ArgMin, and the boxes that non-maximum
suppression keeps. Nodes inside a branch, a loop or a function can't be reached.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Mapping, Sequence

import onnx

from runners.models.external import copy_weight_files
from runners.models.inference import infer
from runners.models.loading import ModelFile
from runners.models.reading import read_onnx
from runners.models.traversal import attribute, names_read, operator
from runners.rankings import Ranking

# The scores are held in memory, and sent to agents with each job.
MAX_SCORE_ELEMENTS = 2**24
_RANKING_OPERATORS = ("TopK", "ArgMax", "ArgMin")


def _final_suppressions(graph: onnx.GraphProto) -> list[str]:
    """Returns the outputs of the NonMaxSuppression nodes that lead to no other.

    A two-stage detector always keeps some proposals, so only its last stage shows what it found.
    """
    finals = []
    feeds_suppression: set[str] = set()
    for node in reversed(graph.node):
        is_suppression = operator(node) == "NonMaxSuppression"
        is_upstream = not feeds_suppression.isdisjoint(node.output)
        if is_suppression and not is_upstream:
            finals.append(node.output[0])
        if is_suppression or is_upstream:
            feeds_suppression |= names_read(node)
    return finals


def _ranking_nodes(
    skeleton: onnx.ModelProto, shapes: Mapping[str, tuple[int, ...]]
) -> list[onnx.NodeProto]:
    """Returns as many as fit within the limit, starting with those nearest to the outputs."""
    nodes = [node for node in skeleton.graph.node if operator(node) in _RANKING_OPERATORS]
    if not nodes:
        return []
    known, room, chosen = infer(skeleton, shapes), MAX_SCORE_ELEMENTS, []
    for node in reversed(nodes):
        size = math.prod(known.shape(node.input[0]) or ())
        if size <= room:
            chosen.append(node)
            room -= size
    return chosen


@dataclass(frozen=True)
class InnerTensors:
    ranking_nodes: Sequence[onnx.NodeProto]
    suppression_outputs: Sequence[str]

    @classmethod
    def find(cls, skeleton: onnx.ModelProto, shapes: Mapping[str, tuple[int, ...]]) -> InnerTensors:
        return cls(_ranking_nodes(skeleton, shapes), _final_suppressions(skeleton.graph))

    @property
    def names(self) -> list[str]:
        ranked = [name for node in self.ranking_nodes for name in (node.input[0], node.output[-1])]
        return list(dict.fromkeys([*ranked, *self.suppression_outputs]))

    def write_model(self, model: ModelFile, source: Path, work_dir: Path) -> Path:
        """Writes a copy of `source`, the model or a rewrite of it, with these as its outputs."""
        # Rewritten batches are in this folder too, and share its copy of any external weights.
        folder = work_dir / f"rewritten-{model.file_sha256[:12]}"
        folder.mkdir(exist_ok=True)
        copy_weight_files(model.weight_files, model.path.parent, folder)
        content = read_onnx(source)
        del content.graph.output[:]
        content.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.names)
        path = folder / "inner-tensors.onnx"
        path.write_bytes(content.SerializeToString())
        return path

    def rankings(self, values: Mapping[str, Any]) -> tuple[Ranking, ...]:
        found = []
        for node in self.ranking_nodes:
            scores, picks = values[node.input[0]], values[node.output[-1]]
            if scores.dtype.kind != "f" or not picks.size or scores.size > MAX_SCORE_ELEMENTS:
                continue
            axis = attribute(node, "axis", -1 if node.op_type == "TopK" else 0) % scores.ndim
            prefers_largest = node.op_type != "ArgMin" and attribute(node, "largest", 1)
            shape = (*scores.shape[:axis], -1, *scores.shape[axis + 1 :])
            found.append(
                Ranking(scores if prefers_largest else -scores, picks.reshape(shape), axis)
            )
        return tuple(found)

    def kept_no_box(self, values: Mapping[str, Any]) -> bool:
        """Some detectors have a node for each class, so one that is empty means nothing."""
        sizes = [values[name].size for name in self.suppression_outputs]
        return bool(sizes) and not any(sizes)
