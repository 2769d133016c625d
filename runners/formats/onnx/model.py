"""Implements LoadedModel and ModelGraph for ONNX. The table of formats points here."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping

import onnx

from runners.errors import RunnerError
from runners.formats import hub
from runners.formats.base import LoadedModel, ModelGraph, ModelOrigin, RunReference, Shapes
from runners.formats.input_values import Numbers
from runners.formats.onnx import files, identity
from runners.formats.onnx.inputs import resolve_control_inputs
from runners.formats.onnx.outline import file_precision, make_outline
from runners.formats.onnx.reference import find_reference
from runners.formats.onnx.shape_inference import infer_shapes
from runners.formats.onnx.signature import read_inputs, unbatched_in_graph
from runners.formats.onnx.skeleton import make_skeleton, skim_skeleton
from runners.formats.onnx.workload import prepare_workload
from runners.formats.samples import Samples
from runners.formats.shapes import find_batching
from runners.formats.workload import PreparedWorkload, Reference
from runners.protocol.outline import Outline


class OnnxGraph(ModelGraph):
    """Answers questions about an ONNX graph from its skeleton, which has no weight values."""

    def __init__(self, skeleton: onnx.ModelProto) -> None:
        inputs = read_inputs(skeleton.graph)
        super().__init__(inputs, find_batching(inputs, unbatched_in_graph(inputs, skeleton)))
        self.skeleton = skeleton

    def precision(self, shapes: Shapes) -> str:
        return file_precision(self.skeleton, infer_shapes(self.skeleton, shapes))

    def outline(self, shapes: Shapes) -> Outline:
        return make_outline(self.skeleton, shapes)

    def check_values(self, shapes: Shapes, values: Mapping[str, Numbers]) -> None:
        inferred = infer_shapes(self.skeleton, shapes)
        resolve_control_inputs(self.skeleton, self.inputs, shapes, self.batching, inferred, values)

    def to_bytes(self) -> bytes:
        return bytes(self.skeleton.SerializeToString())


@dataclass(frozen=True)
class OnnxModel(LoadedModel):
    graph: OnnxGraph = field(repr=False, compare=False)

    @classmethod
    def inspect(cls, path: Path, origin: ModelOrigin, cache_dir: Path) -> OnnxModel:
        content = files.read_onnx(path)
        try:
            weight_files = files.weight_files(content)
            if origin.hub_file:
                hub.fetch_weight_files(origin.hub_file, weight_files)
            files.check_weight_files(path, weight_files, allow_any_link=origin.hub_file is not None)
            graph = OnnxGraph(make_skeleton(content, path.parent))
            file_sha256 = identity.file_sha256(path, weight_files)
            return cls(
                origin=origin,
                path=files.copy_if_linked(path, tuple(weight_files), cache_dir / file_sha256),
                graph=graph,
                file_sha256=file_sha256,
                graph_sha256=identity.graph_sha256(graph.skeleton),
                parameters=identity.count_parameters(graph.skeleton),
                weight_files=tuple(weight_files),
            )
        except OSError as error:
            raise RunnerError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
        except (ValueError, TypeError, LookupError) as error:
            # Damaged bytes can still parse, as tensors and nodes that make no sense.
            detail = " ".join(str(error).split())
            raise RunnerError(
                f"{path} is corrupt ({detail}). Download or export it again."
            ) from error

    def prepare(
        self,
        batch: int | None,
        shapes: Shapes,
        work_dir: Path,
        values: Mapping[str, Numbers] | None = None,
        samples: Samples | None = None,
    ) -> PreparedWorkload:
        skeleton = self.graph.skeleton
        return prepare_workload(self, skeleton, batch, shapes, work_dir, values or {}, samples)

    def reference(
        self, workload: PreparedWorkload, run: RunReference, work_dir: Path, has_samples: bool
    ) -> Reference:
        return find_reference(self, self.graph.skeleton, workload, run, work_dir, has_samples)

    @classmethod
    def find_weight_files(cls, path: Path) -> list[str]:
        return list(files.weight_files(files.read_onnx(path)))

    @classmethod
    def read_graph(cls, path: Path) -> OnnxGraph:
        return OnnxGraph(make_skeleton(files.read_onnx(path), path.parent))

    @classmethod
    def skim_graph(cls, path: Path) -> OnnxGraph | None:
        skeleton = skim_skeleton(path)
        return None if skeleton is None else OnnxGraph(skeleton)
