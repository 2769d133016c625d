import json
import shutil
from statistics import fmean

import pytest

from benchmarks_site.imports.tables.text import BadFileError
from tests.imports.formats.sample_files import (
    NAMES,
    REAL,
    SAMPLES,
    assert_matches_expected,
    documents,
    needs_real_files,
)

RUN, REPORTS = SAMPLES / "optimum-benchmark/benchmark.json", SAMPLES / "optimum-report"


def changed(tmp_path, report=None, **backend):
    stated = json.loads(RUN.read_text())
    stated["config"]["backend"] |= backend
    stated["report"] = report or stated["report"]
    (path := tmp_path / RUN.name).write_text(json.dumps(stated))
    return documents(path)[0]


def test_a_run_gives_its_samples_and_the_device_that_it_used():
    (run,) = documents(RUN)
    assert (run.model.name, run.model.shape, run.batch) == ("acme/toy-bert", "input_ids=32", 4)
    assert (run.hardware.name, run.precision, run.timing_scope) == ("NVIDIA L4", "fp16", "device")
    (timed,) = run.runs
    assert (timed.samples_ms, timed.load_s, timed.first_call_ms) == ([8, 10, 12], 1.5, 250)
    assert run.options == {"compile": True} and "private" not in str(run)


def test_nothing_is_taken_from_a_gpu_that_was_idle_or_from_a_path(tmp_path):
    run = changed(tmp_path, device="cpu", model="/private/tiny-bert/", quantization_scheme="gptq")
    assert (run.hardware.name, run.model.name) == ("Acme CPU", "tiny-bert")
    assert run.precision == "unknown" and "private" not in str(run)
    with pytest.raises(BadFileError, match="does not name the hardware"):
        changed(tmp_path, device_ids=None)


def test_a_report_alone_is_read_in_the_unit_that_it_states():
    (report,) = documents(REPORTS / "benchmark_report.json", **NAMES)
    assert (report.batch, report.throughput_per_s) == (4, 400)
    (flat,) = documents(REPORTS / "flat.json", **NAMES)
    assert (flat.latency_mean_ms, flat.latency_p50_ms) == (4, 3.9)


def test_both_files_of_a_run_make_one_result(tmp_path):
    for path in (RUN, REPORTS / "benchmark_report.json"):
        shutil.copy(path, tmp_path)
    assert documents(tmp_path) == documents(RUN)


def test_generation_is_timed_whole_and_tokens_are_not_taken_for_items(tmp_path):
    (whole,) = documents(path := REPORTS / "prefill-decode.json", **NAMES)
    assert (whole.latency_mean_ms, whole.throughput_per_s) == (1030, None)
    with pytest.raises(BadFileError, match="holds no timings"):
        changed(tmp_path, {"prefill": json.loads(path.read_text())["prefill"]})


@needs_real_files
def test_the_real_run_matches():
    folder = "tool-output/optimum-benchmark"
    (report,) = documents(REAL / folder / "benchmark_report.json", **NAMES)
    mean_s = fmean(report.runs[0].samples_ms) / 1000
    found = {"forward mean latency": mean_s, "forward throughput": report.throughput_per_s}
    assert_matches_expected(f"{folder}/benchmark_report.json", found)
    (run,) = documents(REAL / folder)
    found = {"device": run.runtime.settings["device"], "batch size": run.batch}
    found["forward p90"] = run.environment["stated_p90_ms"] / 1000
    assert_matches_expected(f"{folder}/benchmark.json", found)
    assert "Xeon" in run.hardware.name and report.batch == 64
