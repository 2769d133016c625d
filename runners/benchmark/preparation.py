"""What the configurations of a sweep share: inputs, reference outputs and converted files."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Mapping, Sequence

from runners.benchmark.effort import Effort
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.prepared_model import PreparationError, Reference, Supply
from runners.benchmark.worker_process import WorkerError, run_worker
from runners.devices.cpu import detect_cpu
from runners.errors import RunnerError
from runners.formats.input_values import SAMPLES_OPTION, Numbers, parse_values, value_options
from runners.formats.onnx.files import read_onnx
from runners.formats.onnx.graph import RANDOM_OPERATORS, all_nodes
from runners.formats.onnx.inner_tensors import InnerTensors
from runners.formats.onnx.loading import ModelFile, load_model
from runners.formats.onnx.outline import make_outline
from runners.formats.onnx.samples import Samples, load_samples
from runners.formats.onnx.skeleton import make_skeleton
from runners.formats.onnx.workload import BatchError, Workload, parse_shapes, prepare_workload
from runners.home import runner_home
from runners.outputs.comparison import check_outputs
from runners.outputs.rankings import Ranking
from runners.outputs.skipped_work import check_work_done
from runners.protocol.outline import Outline
from runners.protocol.result import Check, Model, check_name
from runners.worker.tasks import read_arrays

__all__ = ["Preparation", "PreparationError", "Reference", "Setup", "load_setup"]


@dataclass(frozen=True)
class Setup:
    model: ModelFile
    name: str
    effort: Effort
    interpreters: Interpreters
    default_threads: int
    folder: Path
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    inputs: Samples | None = None
    calibration: Samples | None = None
    values: Mapping[str, Numbers] = field(default_factory=dict)


def load_setup(
    spec: str,
    *,
    effort: Effort,
    interpreters: Interpreters,
    folder: Path,
    name: str | None = None,
    shapes: Sequence[str] = (),
    values: Sequence[str] = (),
    inputs_path: Path | None = None,
    calibration_path: Path | None = None,
) -> Setup:
    """Reads and checks all that the user gave, before anything is timed."""
    if shapes and (inputs_path or calibration_path):
        raise RunnerError("The samples set the shapes, so leave out --shape")
    parsed_shapes, parsed_values = parse_shapes(shapes), parse_values(values)
    model = load_model(spec, runner_home() / "models")
    name = model.name if name is None else name
    try:
        check_name("The model's name", name)
    except ValueError as error:
        raise RunnerError(f"{error}: give another with --name") from None
    inputs = load_samples(inputs_path, model, parsed_values) if inputs_path else None
    calibration = (
        load_samples(calibration_path, model, parsed_values) if calibration_path else inputs
    )
    if inputs is None and calibration is not None:
        # Seeded inputs would lie outside the calibrated range, and fail the output check.
        inputs = replace(calibration, labels=None)
    threads = detect_cpu().default_threads
    return Setup(
        model,
        name,
        effort,
        interpreters,
        threads,
        folder,
        parsed_shapes,
        inputs,
        calibration,
        parsed_values,
    )


def _input_shapes(workload: Workload) -> dict[str, tuple[int, ...]]:
    inputs = read_arrays(str(workload.inputs_path), list(workload.input_names))
    return {name: array.shape for name, array in inputs.items()}


class Preparation(Supply):
    """Does each piece of work once, however many configurations ask for it."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup.effort, setup.interpreters, setup.default_threads, setup.folder)
        self.setup, self.inputs, self.calibration = setup, setup.inputs, setup.calibration
        self._workloads: dict[int | None, Workload] = {}
        self._references: dict[int, Reference] = {}
        self._variants: dict[tuple[Path, str], tuple[Path, list[str]]] = {}
        self._outlines: dict[tuple[Path, int], Outline] = {}

    def workload(self, batch: int | None) -> Workload:
        if batch not in self._workloads:
            setup = self.setup
            try:
                self._workloads[batch] = prepare_workload(
                    setup.model, batch, setup.shapes, setup.folder, setup.values, setup.inputs
                )
            except BatchError as error:
                raise PreparationError(str(error)) from None
        return self._workloads[batch]

    def input_options(self) -> dict[str, str]:
        samples = {} if self.inputs is None else {SAMPLES_OPTION: self.inputs.sha256[:12]}
        return {**value_options(self.setup.values), **samples}

    def outline(self, workload: Workload, path: Path) -> Outline:
        key = (path, workload.batch)
        if key not in self._outlines:
            self._outlines[key] = self._make_outline(workload, path)
        return self._outlines[key]

    def _make_outline(self, workload: Workload, path: Path) -> Outline:
        model = self.setup.model
        try:
            is_own = path == model.path
            skeleton = model.skeleton if is_own else make_skeleton(read_onnx(path), path.parent)
        except RunnerError:
            raise PreparationError("The converted file could not be read.") from None
        return make_outline(skeleton, _input_shapes(workload))

    def describe(self, workload: Workload | None) -> Model:
        model = self.setup.model
        return Model(
            name=self.setup.name,
            variant=model.variant,
            shape=workload.shape if workload else None,
            source=model.source,
            random_weights=model.random_weights,
            file_sha256=model.file_sha256,
            graph_sha256=model.graph_sha256,
            parameters=model.parameters,
            macs_per_item=workload.macs_per_item if workload else None,
            batch_axes=dict(workload.batch_axes) if workload else None,
        )

    def _run_worker(self, request: dict[str, Any], **options: Any) -> dict[str, Any]:
        return run_worker(request, **options)

    def reference(self, workload: Workload) -> Reference:
        if workload.batch not in self._references:
            found = self._take_reference(workload)
            rankings, inner_sign = self._look_inside(workload) if found.outputs else ((), None)
            # Checked here, where the graph is known, so that a job takes the verdict with it.
            skipped = check_work_done(
                found.outputs or [], workload.has_filter, self.inputs is not None, inner_sign
            )
            self._references[workload.batch] = replace(
                found, checks=(*found.checks, *skipped), rankings=rankings
            )
        return self._references[workload.batch]

    def _look_inside(self, workload: Workload) -> tuple[tuple[Ranking, ...], str | None]:
        """Returns the graph's rankings, and any sign inside it that work was skipped.

        This takes a second run of the reference, but only for a graph that has such nodes.
        """
        model = self.setup.model
        inner = InnerTensors.find(model.skeleton, _input_shapes(workload))
        if not inner.names:
            return (), None
        try:
            path = inner.write_model(model, workload.model_path, self.setup.folder)
            self.work("infer", workload, model_path=str(path.absolute()))
        except (OSError, WorkerError):
            # The outputs are still checked, as those of any other model are.
            return (), None
        values = dict(zip(inner.names, self.last_outputs()))
        return inner.rankings(values), inner.sign_of_skipped_work(values)

    def _take_reference(self, workload: Workload) -> Reference:
        """For a rewritten batch, the reference is the original model, run a few items at a time."""
        model, exported = self.setup.model, workload.exported_batch
        chunked: dict[str, Any] = (
            {"model_path": str(model.path.absolute()), "chunk_items": exported} if exported else {}
        )
        if any(node.op_type.startswith(RANDOM_OPERATORS) for node in all_nodes(model.skeleton)):
            excuse = "The model draws random numbers."
        else:
            try:
                self.work("infer", workload, **chunked)
            except WorkerError as error:
                excuse = str(error)
            else:
                outputs = self.last_outputs()
                return self._verify_rewrite(workload, outputs) if exported else Reference(outputs)
        if exported:
            raise PreparationError(
                f"The model was exported with batch {exported}, and its rewrite to batch "
                f"{workload.batch} can't be verified. {excuse}"
            )
        return Reference(None, excuse)

    def _verify_rewrite(self, workload: Workload, outputs: list[Any]) -> Reference:
        problem = self._disagreement(workload, workload.model_path, outputs)
        if problem:
            raise PreparationError(
                f"The model was exported with batch {workload.exported_batch}, and it is not safe "
                f"to run it at batch {workload.batch}: export it again at that batch, or with a "
                f"dynamic one. {problem}"
            )
        detail = f"Each item gets the same outputs as at batch {workload.exported_batch}."
        return Reference(outputs, checks=(Check("batch", "pass", detail),))

    def _disagreement(self, workload: Workload, path: Path, expected: list[Any]) -> str | None:
        try:
            self.work("infer", workload, model_path=str(path.absolute()))
        except WorkerError as error:
            return str(error)
        check = check_outputs(self.last_outputs(), expected, workload.precision)
        return None if check.verdict == "pass" else check.detail

    def variant(self, workload: Workload, name: str) -> tuple[Path, list[str]]:
        key, setup = (workload.model_path, name), self.setup
        if key not in self._variants:
            path = setup.folder / f"{name}-{len(self._variants)}.onnx"
            try:
                reply = self.work(
                    "convert",
                    workload,
                    variant=name,
                    variant_path=str(path),
                    has_external_weights=bool(setup.model.weight_files),
                    samples_path=setup.calibration and self.samples_path(setup.calibration),
                    chunk_items=workload.batch,
                    given_inputs=list(setup.values),
                )
            except WorkerError as error:
                raise PreparationError(str(error)) from None
            expected = self.reference(workload).outputs if name == "fused" else None
            problem = expected and self._disagreement(workload, path, expected)
            if problem:
                raise PreparationError(f"The graph with fused convolutions is wrong. {problem}")
            self._variants[key] = path, reply["notes"]
        return self._variants[key]
