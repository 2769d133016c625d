"""A model format needs only its own class and one entry in the table."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from runners.benchmark import preparation
from runners.benchmark.effort import EFFORTS
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.planning import check_format
from runners.errors import RunnerError
from runners.formats import FORMATS, ModelFormat
from runners.formats.loading import format_of_spec
from runners.formats.workload import PreparationError
from runners.worker.runtimes import RUNTIMES
from runners.worker.runtimes.spec import RuntimeSpec
from tests.formats import graphs
from tests.support.extending import examples, install_module, run_example


@pytest.fixture
def scale_file(tmp_path, monkeypatch):
    module, table = examples("A model format")
    install_module(monkeypatch, "runners.formats.scale", module)
    entries = run_example(table, ModelFormat=ModelFormat)["FORMATS"]
    monkeypatch.setitem(FORMATS, "scale", entries["scale"])
    (path := tmp_path / "double.scale").write_text("SCALE [2, 2, 2]")
    return path


def run_scaler(request, **options):
    """Stands in for the worker of the made-up format's own runtime."""
    assert (request["task"], request["runtime"]) == ("infer", "scaler")
    factors = json.loads(Path(request["model_path"]).read_text().removeprefix("SCALE"))
    with np.load(request["inputs_path"]) as inputs:
        np.savez(request["outputs_path"], inputs["arr_0"] * factors)
    return {}


def test_a_new_format_is_loaded_prepared_and_given_a_reference(scale_file, tmp_path, monkeypatch):
    monkeypatch.setitem(RUNTIMES, "scaler", RuntimeSpec())
    monkeypatch.setattr(preparation, "run_worker", run_scaler)
    np.savez(tmp_path / "samples.npz", x=np.array([[1.0, 2, 3], [4, 5, 6]]))
    setup = preparation.load_setup(
        str(scale_file),
        effort=EFFORTS["quick"],
        interpreters=Interpreters(),
        folder=tmp_path,
        inputs_path=tmp_path / "samples.npz",
    )
    model = preparation.LocalPreparedModel(setup)
    workload = model.workload(2)
    described = model.describe(workload)
    assert (described.name, described.shape, described.parameters) == ("double", "3", 3)
    assert model.reference(workload).outputs[0].tolist() == [[2, 4, 6], [8, 10, 12]]
    with pytest.raises(PreparationError, match="converted"):
        model.variant(workload, "fp16")
    with pytest.raises(PreparationError, match="outlined"):
        model.outline(workload, workload.model_path)


def test_content_counts_for_more_than_a_name(scale_file, tmp_path):
    assert format_of_spec(str(scale_file.rename(tmp_path / "a.onnx"))) == "scale"
    assert format_of_spec("absent.SCALE") == format_of_spec("hf:a/b/c.scale@main") == "scale"
    unmarked = graphs.save(graphs.tiny_cnn(), tmp_path / "a.bin")
    assert {format_of_spec(spec) for spec in (str(unmarked), "resnet18", "hf:a/b")} == {"onnx"}


def test_only_runtimes_that_take_the_format_are_used(scale_file, monkeypatch):
    with pytest.raises(RunnerError, match="no runtime"):
        check_format(str(scale_file), ["all"])
    monkeypatch.setattr(RUNTIMES["tvm"], "formats", ("onnx", "scale"))
    assert check_format(str(scale_file), ["all"]) == ["tvm"]
    with pytest.raises(RunnerError, match=r"only --runtime tvm .* openvino needs ONNX"):
        check_format(str(scale_file), ["tvm", "openvino"])


def test_run_refuses_a_format_that_the_runtime_does_not_take(scale_file, run):
    code, results, output = run(str(scale_file))
    assert (code, results) == (1, []) and "onnxruntime needs ONNX" in output.err


def test_run_asks_for_the_packages_of_the_models_own_format(scale_file, run, monkeypatch):
    monkeypatch.setitem(FORMATS, "scale", replace(FORMATS["scale"], packages=("absent_reader",)))
    monkeypatch.setattr(RUNTIMES["onnxruntime"], "formats", ("scale",))
    code, _, output = run(str(scale_file))
    assert code == 1 and "pip install absent_reader" in output.err


def test_the_tables_of_formats_and_runtimes_agree():
    assert {name for runtime in RUNTIMES.values() for name in runtime.formats} <= set(FORMATS)
    for name, entry in FORMATS.items():
        assert not entry.reference_runtime or name in RUNTIMES[entry.reference_runtime].formats


def test_recognising_a_format_needs_only_the_standard_library():
    code = "from runners.formats.loading import format_of_spec; print(format_of_spec('a.tflite'))"
    done = subprocess.run([sys.executable, "-S", "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "tflite", done.stderr
