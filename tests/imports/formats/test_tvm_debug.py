import re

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

OLDEST, REPEATED, REPORT = (
    (SAMPLES / f"tvm/{name}.txt").read_text()
    for name in ("start-and-end", "repeated-rows", "profiler-report")
)


@pytest.fixture
def run_of(tmp_path):
    def of(text):
        (path := tmp_path / "pasted").write_text(text)
        (run,) = documents(path, **NAMES)
        return run

    return of


def test_a_nodes_outputs_count_once_but_two_like_nodes_count_twice(run_of):
    run = run_of(REPEATED)
    assert [(x.op, x.time_ms) for x in run.layers] == [
        ("Conv", 1.5),
        (None, 0.2),
        ("Transpose", 0.15),
        ("Transpose", 0.15),
    ]
    assert (run.latency_mean_ms, run.latency_p50_ms, run.profile.call_ms) == (1.91, 1.9, 2)
    assert not run.warnings and not run.options


def test_a_summary_is_read_in_its_own_unit_and_only_when_whole(run_of):
    summary = "Execution time summary:\nmean (s) max (s) min (s) std (s)\n0.0125 0.013 0.012 0.001"
    assert run_of(summary).latency_mean_ms == 12.5
    with pytest.raises(BadFileError, match="line 3: the time summary has 1 of its 4 figures"):
        run_of(summary.partition("25")[0])


def test_a_table_with_no_total_is_whole_if_its_shares_add_up(run_of):
    run = run_of(OLDEST)
    assert (run.latency_mean_ms, run.options) == (2, {"profiled": True})


def test_a_reports_duration_covers_all_calls_and_its_total_is_not_the_sum(run_of):
    run = run_of(REPORT)
    assert [(x.name, x.time_ms) for x in run.layers] == [
        ("fused_conv2d_add (4 calls)", 12.0005),
        ("fused_matmul_add1", 2.25),
    ]
    assert run.latency_mean_ms == 15


@pytest.mark.parametrize(
    "text",
    [
        OLDEST.partition("conv0")[0],
        REPEATED.partition("2000.0")[0] + "200",
        REPORT.split(",000.00")[0],
    ],
    ids=["oldest", "repeated", "report"],
)
def test_a_table_cut_short_has_layers_but_no_latency(run_of, text):
    run = run_of(text)
    assert run.layers and (run.status, run.latency_mean_ms) == ("invalid", None)


@pytest.mark.parametrize("text", [OLDEST, REPEATED, REPORT], ids=["oldest", "repeated", "report"])
def test_timestamps_and_spacing_change_nothing(run_of, text):
    assert run_of(re.sub(r"(?m)^", "12.5 INFO ", re.sub(" +", "\t", text))) == run_of(text)


@needs_real_files
def test_the_real_files_give_the_right_answers():
    file = "tool-output/tvm/debug-executor-xavier-nx-repeated-rows.txt"
    (run,) = documents(REAL / file, **NAMES)
    found = {"Total_time": run.profile.call_ms * 1000, "distinct nodes": len(run.layers)}
    assert_matches_expected(file, found | {run.layers[0].name: run.layers[0].time_ms * 1000})
    assert run.latency_mean_ms == 8.81
    (run,) = documents(
        REAL / (file := "tool-output/tvm/debug-executor-start-end-columns.txt"), **NAMES
    )
    slowest = max(run.layers, key=lambda layer: layer.time_ms)
    assert_matches_expected(file, {"nodes": len(run.layers), slowest.name: slowest.time_ms * 1000})
