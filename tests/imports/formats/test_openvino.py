import re
import shutil

import pytest

from benchmarks_site.imports.tables.text import BadFileError
from tests.imports.formats.sample_files import (
    NAMES,
    REAL,
    SAMPLES,
    assert_matches_expected,
    documents,
    needs_real_files,
    read,
)

NEW, OLD = (
    SAMPLES / "openvino-log" / name
    for name in ("python-2026-sync.log", "cpp-2020-myriad-then-cpu.log")
)
REPORT, COUNTERS = (
    SAMPLES / "openvino-report/python.csv",
    SAMPLES / "openvino-counters/detailed.csv",
)


@pytest.fixture
def pasted(tmp_path):
    def save(text):
        (path := tmp_path / "pasted").write_text(text)
        return path

    return save


def test_microseconds_are_read_and_the_kernels_give_the_precision():
    (run,) = documents(NEW, **NAMES)
    assert (run.latency_mean_ms, run.latency_p50_ms, run.batch) == (0.01567, 0.01191, 1)
    assert (run.scenario, run.timing_scope, run.precision) == ("sync", "device", "bf16")
    assert (run.model.shape, run.runtime.version) == ("3x8x8", "2026.5.1")
    assert [(x.op, x.time_ms) for x in run.layers] == [
        ("Convolution", 0.004),
        ("FullyConnected", 0.002),
    ]


def test_an_old_log_has_medians_and_each_of_its_runs_is_a_result():
    stick, cpu = documents(OLD, hardware="box")
    assert (stick.model.name, stick.scenario, stick.concurrency) == ("alexnet", "async", 2)
    assert (stick.latency_mean_ms, stick.latency_p50_ms, stick.throughput_per_s) == (None, 39.5, 50)
    assert (stick.precision, stick.timing_scope) == ("fp16", "host")
    assert [layer.time_ms for layer in stick.layers] == [4, 15]
    assert (cpu.model.name, cpu.scenario, cpu.batch) == ("googlenet", "sync", 4)
    assert (cpu.precision, cpu.options, cpu.layers) == ("unknown", {"threads": 2}, [])


def test_a_stick_that_shares_the_work_does_not_settle_the_precision(pasted):
    text = OLD.read_text().replace("\tMYRIAD\n", "\tCPU\n\tMULTI\n\tMYRIAD\n")
    run = documents(pasted(text), **NAMES)[0]
    assert (run.precision, run.options["device"]) == ("unknown", "cpu,multi,myriad")


def test_one_request_is_one_call_at_a_time_and_a_hint_is_not_the_precision():
    (run,) = documents(SAMPLES / "openvino-log/cpp-2024-shape-groups.log", **NAMES)
    assert (run.scenario, run.timing_scope, run.precision) == ("sync", "host", "unknown")
    assert (run.latency_mean_ms, run.latency_p50_ms, run.latency_p99_ms) == (6, None, 9.5)
    assert run.options == {"device": "gpu"} and "several input shapes" in run.warnings[0]


def test_the_last_lines_alone_show_that_requests_overlapped(pasted):
    tail = OLD.read_text().partition("microseconds")[2].partition("$")[0]
    (run,) = documents(pasted(f"Mine says:\n{tail}Is that slow?"), model="net")
    assert (run.scenario, run.concurrency, run.timing_scope) == ("async", 2, "unknown")
    assert run.hardware.name == "Intel Movidius Myriad X VPU"
    assert any("inferred from the count" in note for note in run.notes)


@pytest.mark.parametrize("path", [NEW, OLD])
def test_timestamps_spacing_and_decimal_commas_change_nothing(path, pasted):
    text = re.sub(r"(?m)^", "Mar 3 10:00:01 ", re.sub(r"[ \t]+", " ", path.read_text()))
    text = re.sub(r"(?<= )(\d+)\.(\d+)(?= )", r"\1,\2", text)
    assert documents(pasted(text), **NAMES) == documents(path, **NAMES)


def test_a_run_that_failed_is_named_and_lends_the_next_nothing(pasted):
    failed = OLD.read_text().partition("[Step 10")[0] + "[ ERROR ] Can not init Myriad device\n"
    with pytest.raises(BadFileError, match=r"no timings\. benchmark_app failed: Can not init"):
        read(pasted(failed))
    items, notices = read(pasted(failed + NEW.read_text()), **NAMES)
    assert [item.decoded.document for item in items] == documents(NEW, **NAMES)
    assert "line 1: this run has no timings" in notices[0]


def test_the_cpp_reports_agree_and_keep_no_path():
    (run,), (same,) = (
        documents(SAMPLES / f"openvino-report/cpp.{kind}", hardware="box")
        for kind in ("csv", "json")
    )
    assert run == same and "models/" not in str(run)
    assert (run.model.name, run.batch, run.concurrency, run.compile_s) == ("googlenet", 2, 4, 0.25)
    assert (run.latency_mean_ms, run.latency_p50_ms, run.throughput_per_s) == (19.875, 19.5, 400)


def test_another_percentile_is_not_taken_for_the_median():
    (run,) = documents(SAMPLES / "openvino-report/python.json", hardware="box")
    assert (run.latency_p50_ms, run.latency_p90_ms, run.scenario) == (None, 0.07, "async")


def test_a_log_its_report_and_its_counters_are_one_result(tmp_path):
    for path in (NEW, REPORT, COUNTERS, SAMPLES / "openvino-counters/sorted.csv"):
        shutil.copy(path, tmp_path)
    (item,), _ = read(tmp_path, hardware="box")
    run = item.decoded.document
    assert (run.model.name, run.latency_mean_ms, len(item.files)) == ("tiny", 0.01567, 4)
    assert run.options == {"profiled": True, "threads": 1} and len(run.layers) == 2


def test_a_unit_in_a_cell_wins_over_its_heading(pasted):
    text = COUNTERS.read_text().replace(";0.004;", ";4 us;").replace(";", "\t")
    assert documents(pasted(text), **NAMES) == documents(COUNTERS, **NAMES)


def test_counters_are_the_mean_of_the_requests():
    (run,) = documents(SAMPLES / "openvino-counters/two-requests.json", **NAMES)
    assert [layer.time_ms for layer in run.layers] == [0.0005, 0.004, 0.003]
    assert run.latency_mean_ms == 0.0075 and "profile's total" in run.warnings[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (REPORT.read_text().partition("42.08")[0], "column throughput: the file is cut short"),
        (COUNTERS.read_text().partition("scores")[0], "line 1: these counters have no total"),
        (COUNTERS.read_text().replace(";0.006;", ";0.6;"), "so rows are missing"),
        (NEW.read_text().partition(" FPS")[0], "ends before the Throughput line"),
        (NEW.read_text().replace("15.67 us", "15.67 min"), "'min' is not one of ns"),
    ],
    ids=["report", "counters", "rows", "log", "unit"],
)
def test_a_cut_or_odd_file_gives_no_figure(pasted, text, words):
    with pytest.raises(BadFileError, match=words):
        read(pasted(text), **NAMES)


@needs_real_files
def test_the_real_files_give_the_right_answers():
    old, new = (
        f"tool-output/openvino/benchmark_app-{name}.log"
        for name in ("2019-myriad-ncs2", "2024.5-cpu")
    )
    (stick,), (cpu,) = documents(REAL / old, **NAMES), documents(REAL / new, **NAMES)
    found = {"latency": stick.latency_p50_ms, "iterations": stick.environment["iterations"]}
    assert_matches_expected(old, found | {"throughput": stick.throughput_per_s})
    found = {"median latency": cpu.latency_p50_ms, "mean latency": cpu.latency_mean_ms}
    assert_matches_expected(new, found | {"throughput": cpu.throughput_per_s})
    assert (stick.concurrency, cpu.concurrency, cpu.precision) == (4, 4, "unknown")
    (local,) = documents(REAL / "tool-output/local/benchmark_app", hardware="box")
    assert (local.model.name, local.latency_p50_ms, len(local.layers)) == ("c3", 0.43, 8)
