"""Tests `run --profile`, and a job that asks for a profile."""

import json
from unittest.mock import Mock

import pytest

from runners.agent.job import configure
from runners.agent.timing import time_job
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.prepared_model import PreparedModel
from runners.devices.cpu import detect_cpu
from runners.formats.onnx.outline import make_outline
from runners.protocol.job import JobDocument, JobFile, JobWorkload
from runners.protocol.result import Model
from tests.formats import graphs

pytestmark = pytest.mark.usefixtures("warm_workers")


@pytest.fixture(autouse=True)
def no_peaks(monkeypatch):
    monkeypatch.setattr("runners.benchmark.measurement.measure_peaks", lambda *_: None)


def test_it_prints_the_slowest_layers(run):
    _, (result,), output = run(graphs.residual_cnn(), "--profile")

    table = output.out.partition(f"#1: The slowest of {len(result['layers'])} layers")[2]
    header, first, *others = table.splitlines()[1:]
    assert header.split() == ["layer", "operators", "ms", "share", "MFLOPs", "GFLOP/s"]
    assert float(first.split()[2]) == pytest.approx(
        max(x["time_ms"] for x in result["layers"]), rel=0.01
    )
    assert len(others) == 4


def test_a_failed_profile_leaves_the_timings_standing(run, monkeypatch):
    work = PreparedModel.send_to_worker

    def losing_the_model(model, request, *arguments):
        lost = {"model_path": "gone"} if request["task"] == "profile" else {}
        return work(model, request | lost, *arguments)

    monkeypatch.setattr(PreparedModel, "send_to_worker", losing_the_model)
    code, (result,), output = run(graphs.tiny_cnn(), "--profile")

    assert (code, result["status"], len(result["runs"]), result["layers"]) == (0, "ok", 2, [])
    assert "profile" not in result and "No profile was taken. Failed while profiling." in output.out


@pytest.mark.parametrize("is_sound", [True, False])
def test_an_agent_takes_a_layers_work_from_the_sites_outline(run, tmp_path, is_sound):
    files = tmp_path / "job/files"
    model = graphs.load(graphs.tiny_cnn(), files)
    workload = graphs.prepare(graphs.tiny_cnn(), files, 1)
    outline = (
        make_outline(model.graph.skeleton, {"input": (1, 3, 8, 8)}).to_json() if is_sound else {}
    )
    (files / "outline.json").write_text(json.dumps(outline))
    paths = {
        "model_path": str(workload.model_path.relative_to(files)),
        "inputs_path": str(workload.inputs_path.relative_to(files)),
        "outline_path": "outline.json",
    }
    listed = [JobFile(path, "0" * 64, 0) for path in paths.values()]
    sent = JobWorkload(Model("tiny"), 1, "fp32", ["input"], ["input"], listed, **paths)
    job = JobDocument(
        1, 1, "a", 60, detect_cpu().fingerprint, "onnxruntime", "standard", sent, profile=True
    )
    result = time_job(job, configure(job, Interpreters()), files, Interpreters(), Mock())

    assert (result.layers[0].op, result.layers[0].mflops) == (
        "Conv",
        0.013824 if is_sound else None,
    )
    assert ("could not be read" in " ".join(result.profile.notes)) != is_sound
