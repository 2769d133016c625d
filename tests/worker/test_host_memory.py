"""Tests pinned memory with the real runtimes on the CPU and a stand-in for CUDA's driver."""

import ctypes
import gc
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

from runners.worker.runtimes import host_memory
from runners.worker.runtimes.base import BackendError
from runners.worker.runtimes.onnxruntime.backend import BoundCall, OnnxRuntime
from tests.formats import graphs
from tests.support import warm
from tests.support.processes import ROOT
from tests.worker.test_tvm import tvm_worker


@pytest.fixture
def driver(tmp_path, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("install a C compiler")
    source, path = Path(__file__).parent / "stand_ins/cuda_driver.c", tmp_path / "driver.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, source], check=True)
    monkeypatch.setattr(host_memory, "DRIVER_LIBRARY", str(path))
    return ctypes.CDLL(str(path))


@pytest.fixture
def session(tmp_path):
    return graphs.session(graphs.save(graphs.tiny_cnn(), tmp_path / "tiny.onnx"))


def counter(driver, name):
    return ctypes.c_int.in_dll(driver, name)


def is_pinned(driver, array):
    return bool(driver.is_pinned(ctypes.c_void_p(array.ctypes.data)))


def images(value):
    return {"input": np.full((2, 3, 8, 8), value, np.float32)}


def test_every_timed_call_copies_from_and_to_pinned_memory(driver, session, monkeypatch):
    sources, update = [], onnxruntime.OrtValue.update_inplace
    monkeypatch.setattr(
        onnxruntime.OrtValue,
        "update_inplace",
        lambda value, array: (sources.append(is_pinned(driver, array)), update(value, array)),
    )
    timed = images(1)
    call = BoundCall(session, timed, "cpu")
    call(timed)
    for _ in range(3):
        (output,) = call(timed)
        np.testing.assert_array_equal(output, session.run(None, timed)[0])
        output[...] = 0
    assert (call.host.memory_kind, call.host.notes(), sources) == ("pinned", [], [True] * 4)
    assert counter(driver, "copies_to_pinned").value == 3
    assert counter(driver, "allocations").value == 2

    del call
    gc.collect()
    assert counter(driver, "frees").value == 1, "the output is still in use"


def test_the_outputs_of_other_inputs_can_be_kept(driver, session):
    timed = images(1)
    call = BoundCall(session, timed, "cpu")
    batches = [timed, timed, images(-2), images(3), timed]
    for inputs, (output,) in zip(batches, [call(inputs) for inputs in batches], strict=True):
        np.testing.assert_array_equal(output, session.run(None, inputs)[0])


@pytest.mark.parametrize("values", [[0, 0, 0], [0, 1, 1]])
def test_an_outputs_shape_may_depend_on_the_data_and_be_empty(driver, tmp_path, values):
    ends = [graphs.value("x", [3])], [graphs.value("y", [1, "count"], TensorProto.INT64)]
    model = graphs.model_of([graphs.node("NonZero", ["x"], ["y"])], *ends)
    inputs = {"x": np.float32(values)}
    call = BoundCall(graphs.session(graphs.save(model, tmp_path / "m.onnx")), inputs, "cpu")
    assert [call(inputs)[0].tolist() for _ in range(3)] == [[list(np.flatnonzero(values))]] * 3


@pytest.mark.parametrize("cause", ["could not be loaded", "CUDA error 2"])
def test_without_pinned_memory_the_model_runs_and_the_result_says_so(
    driver, tmp_path, monkeypatch, cause
):
    counter(driver, "allocation_limit").value = 0
    if "loaded" in cause:
        monkeypatch.setattr(host_memory, "DRIVER_LIBRARY", str(tmp_path / "missing.so"))
    request = {
        "model_path": str(graphs.save(graphs.tiny_cnn(), tmp_path / "tiny.onnx")),
        "artefact_dir": str(tmp_path),
        **{"device": {"kind": "cpu"}, "threads": 1, "fusion": None, "precision": "fp32"},
    }
    backend = OnnxRuntime(request, images(1))
    backend.load()
    expected = backend.infer(backend.inputs)
    assert "host_memory" not in backend.settings()

    backend.call = BoundCall(backend.session, backend.inputs, "cpu")
    for _ in range(3):
        np.testing.assert_array_equal(backend.infer(backend.inputs), expected)
    assert backend.settings()["host_memory"] == "pageable"
    assert cause in backend.inspect()["notes"][-1]


def test_a_run_that_was_labelled_pinned_never_goes_on_in_pageable_memory(driver, session):
    counter(driver, "allocation_limit").value = 1
    timed = images(1)
    call = BoundCall(session, timed, "cpu")
    call(timed)
    with pytest.raises(BackendError, match="not enough pinned memory"):
        call(timed)


TVM_CALLS = """
import ctypes, json, sys
from runners.worker.runtimes import host_memory
from runners.worker.runtimes.tvm.backend import Tvm, tvm
from runners.worker.arrays import read_arrays

request, host_memory.DRIVER_LIBRARY = json.load(open(sys.argv[1])), sys.argv[2]
is_pinned = lambda array: ctypes.CDLL(sys.argv[2]).is_pinned(ctypes.c_void_p(array.ctypes.data))
backend = Tvm(request, read_arrays(request["inputs_path"], request["input_names"]))
backend.kind = "cuda"
backend.load()
pinned, copy = [], tvm.runtime.Tensor.copyfrom
tvm.runtime.Tensor.copyfrom = lambda t, array: (pinned.append(is_pinned(array)), copy(t, array))
first = backend.infer(backend.inputs)[0].tolist()
backend.infer(backend.inputs)[0][...] = 0
(last,) = backend.infer(backend.inputs)
print(json.dumps([backend.settings(), [*pinned, is_pinned(last)], first, last.tolist()]))
"""


def test_tvm_copies_from_and_to_pinned_memory_too(driver, tmp_path):
    tvm_worker(tmp_path, graphs.tiny_cnn()).do("build")
    command = [warm.python("tvm"), "-c", TVM_CALLS, tmp_path / "request.json", driver._name]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    settings, pinned, first, last = json.loads(done.stdout)
    assert (settings["host_memory"], pinned, last) == ("pinned", [1] * 4, first)
    assert np.any(first)
