"""Outlines a model at the shapes asked for.

The packer's tasks. They are the runner's own code, so a job times what `run` would.
"""

from pathlib import Path

import msgspec
import numpy as np
import onnx

from benchmarks_site.estimates.fit import Graph
from benchmarks_site.jobs.packer.archives import is_zip, unzip_model
from benchmarks_site.jobs.packer.client import (
    MODEL_FOLDER,
    SAMPLES_PATH,
    SKELETON_PATH,
    UPLOAD_PATH,
    CheckInputs,
    Describe,
    Described,
    InputVerdict,
    Inspect,
    Inspection,
    ModelInput,
    Prepare,
    Prepared,
    in_site_words,
)
from runners.benchmark.effort import EFFORTS
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.preparation import Preparation, load_setup
from runners.errors import RunnerError
from runners.formats.onnx.files import read_onnx, weight_files
from runners.formats.onnx.identity import sha256_of_file
from runners.formats.onnx.input_check import InputError, check_inputs, zoo_skeleton
from runners.formats.onnx.loading import load_model
from runners.formats.onnx.outline import make_outline
from runners.formats.onnx.precision import file_precision
from runners.formats.onnx.shape_inference import infer
from runners.formats.onnx.shapes import parse_shapes, resolve_shapes
from runners.formats.onnx.signature import find_batching, read_inputs
from runners.formats.quantization import quantization_method
from runners.outputs.rankings import RANKINGS_FILE, write_rankings
from runners.protocol import result
from runners.protocol.job import JOB_SCHEMA_VERSION, OPTIONS_JOB_VERSION, JobFile, JobWorkload


def graph_of(skeleton: onnx.ModelProto, shapes: str) -> Graph:
    inputs = read_inputs(skeleton.graph)
    batching = find_batching(inputs, skeleton)
    # A fixed batch is in the graph's Reshapes too, so only that one can be outlined.
    given = parse_shapes([shapes] if shapes else [])
    batch, resolved = resolve_shapes(inputs, batching, batching.fixed_size, given)
    precision = file_precision(skeleton, infer(skeleton, resolved))
    return Graph(make_outline(skeleton, resolved), batch if batching.axes else None, precision)


_FILE_NAME = "model.onnx"


def _listed(folder: Path, *paths: Path) -> list[JobFile]:
    return [
        JobFile(path.relative_to(folder).as_posix(), sha256_of_file(path), path.stat().st_size)
        for path in paths
    ]


def _with_weights(path: Path) -> list[Path]:
    return [path, *(path.parent / location for location in weight_files(read_onnx(path)))]


def _lone_model(upload: Path, folder: Path) -> Path:
    path = upload.rename(folder / _FILE_NAME)
    for location in weight_files(read_onnx(path)):
        raise RunnerError(
            f"The model keeps its weights in {location!r}. Upload a zip that holds both files."
        )
    return path


def _verdict(
    skeleton: onnx.ModelProto, shapes: str = "", values: str = "", samples: Path | None = None
) -> InputVerdict:
    try:
        check_inputs(skeleton, [shapes] if shapes else [], [values] if values else [], samples)
    except InputError as error:
        problem = str(error).replace(str(samples), "The file") if samples else str(error)
        return InputVerdict(error.about, in_site_words(problem)[: result.MAX_TEXT_CHARS])
    return InputVerdict()


def check(request: CheckInputs, folder: Path) -> InputVerdict:
    if request.is_zoo:
        skeleton = zoo_skeleton()
    else:
        skeleton = onnx.load_model_from_string((folder / SKELETON_PATH).read_bytes())
    samples = folder / SAMPLES_PATH if request.has_samples else None
    return _verdict(skeleton, request.shapes, request.values, samples)


def inspect(request: Inspect, folder: Path) -> Inspection:
    upload, target = folder / UPLOAD_PATH, folder / MODEL_FOLDER
    target.mkdir()
    if is_zip(upload):
        path = unzip_model(upload, target, request.limit_bytes)
    else:
        try:
            path = _lone_model(upload, target)
        except RunnerError as error:
            message = str(error).replace(str(target / _FILE_NAME), request.filename)
            raise RunnerError(message) from None
    model = load_model(str(path), folder)
    (folder / SKELETON_PATH).write_bytes(model.skeleton.SerializeToString())
    return Inspection(
        skeleton=_listed(folder, folder / SKELETON_PATH)[0],
        files=_listed(folder, path, *(target / location for location in model.weight_files)),
        file_sha256=model.file_sha256,
        graph_sha256=model.graph_sha256,
        parameters=model.parameters,
        precision=file_precision(model.skeleton, infer(model.skeleton, {})),
        inputs=[
            ModelInput(i.name, i.dtype.name, None if i.dims is None else list(i.dims))
            for i in model.inputs
        ],
        needs=_verdict(model.skeleton),
    )


def describe(request: Describe, folder: Path) -> Described:
    if request.zoo_name:
        skeleton = load_model(request.zoo_name, folder).skeleton
    else:
        skeleton = onnx.load_model_from_string((folder / SKELETON_PATH).read_bytes())
    return Described(graph_of(skeleton, request.shapes))


def _gather(paths: list[Path], folder: Path) -> list[Path]:
    """Moves a model and its weights into a folder of their own."""
    targets = [folder / path.relative_to(paths[0].parent) for path in paths]
    for path, target in zip(paths, targets, strict=True):
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    return targets


def prepare(request: Prepare, folder: Path) -> Prepared:
    (scratch := folder / "scratch").mkdir()
    setup = load_setup(
        request.model,
        name="unnamed",
        shapes=[request.shapes] if request.shapes else [],
        values=[request.values] if request.values else [],
        inputs_path=folder / SAMPLES_PATH if request.has_samples else None,
        effort=EFFORTS["standard"],
        interpreters=Interpreters(),
        folder=scratch,
    )
    shared = Preparation(setup)
    workload = shared.workload(request.batch)
    reference = shared.reference(workload)
    # No agent could make a valid result of it, and an older one would not notice.
    if faults := [check.detail for check in reference.checks if check.verdict == "fail"]:
        raise RunnerError(" ".join(faults))
    notes, runs, variant_files = list(workload.notes), workload.model_path, []
    if request.variant:
        runs, variant_notes = shared.variant(workload, request.variant)
        variant_files = _with_weights(runs)
        notes += variant_notes
    if request.has_samples:
        notes.append("Timed on the owner's own inputs.")
    outline_path = folder / "outline.json"
    outline_path.write_bytes(msgspec.json.encode(shared.outline(workload, runs).to_json()))
    (outline,) = _listed(folder, outline_path)
    # An older agent would report a dynamic conversion as a calibrated one, in that one's series.
    operators = (node.op for node in shared.outline(workload, runs).nodes)
    is_dynamic = bool(request.variant) and quantization_method(operators) == "dynamic"
    converted = _listed(folder, *_gather(variant_files, folder / "variant"))
    original = _listed(folder, *_gather(_with_weights(workload.model_path), folder / MODEL_FOLDER))
    arrays = _listed(folder, workload.inputs_path.replace(folder / "inputs.npz"))
    if reference.outputs is not None:
        np.savez(folder / "reference.npz", *reference.outputs)
        arrays += _listed(folder, folder / "reference.npz")
    if reference.rankings:
        write_rankings(folder / RANKINGS_FILE, reference.rankings)
        arrays += _listed(folder, folder / RANKINGS_FILE)
    model = setup.model
    return Prepared(
        JobWorkload(
            model=result.Model(
                name=setup.name,
                variant=model.variant,
                shape=workload.shape,
                source=model.source,
                random_weights=model.random_weights,
                file_sha256=model.file_sha256,
                graph_sha256=model.graph_sha256,
                parameters=model.parameters,
                macs_per_item=workload.macs_per_item,
                batch_axes=dict(workload.batch_axes),
            ),
            batch=workload.batch,
            precision=workload.precision,
            input_names=list(workload.input_names),
            batched_inputs=list(workload.batched_inputs),
            files=[*original, *converted, *arrays, outline],
            outline_path=outline.path,
            inputs_path=arrays[0].path,
            model_path=original[0].path,
            # Agents ask for int8 by that name, whichever method made it.
            variant=request.variant.removesuffix("-static") or None,
            variant_path=converted[0].path if converted else None,
            reference_path=arrays[1].path if arrays[1:] else None,
            excuse=reference.excuse,
            checks=list(reference.checks),
            notes=notes,
            input_options=shared.input_options(),
        ),
        job_version=OPTIONS_JOB_VERSION if is_dynamic else JOB_SCHEMA_VERSION,
    )
