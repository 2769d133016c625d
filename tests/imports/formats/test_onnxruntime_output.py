import json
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
)

RECENT = SAMPLES / "onnxruntime-perf/recent.txt"
EARLY = SAMPLES / "onnxruntime-perf/early-concurrent.txt"
TRACE = SAMPLES / "onnxruntime-profile/cpu.json"


@pytest.fixture
def parse(tmp_path):
    def parse(text):
        (tmp_path / "run.txt").write_text(text)
        return documents(tmp_path, **NAMES)

    return parse


def figures(result):
    return result.latency_mean_ms, result.latency_p90_ms, result.throughput_per_s


def test_the_mean_and_the_percentiles_are_each_read_in_their_own_unit():
    (result,) = documents(RECENT, hardware="box")
    assert figures(result) == (2.5, 2.7, 4 * 399.6)
    assert (result.model.name, result.batch, result.scenario) == ("tinynet", 4, "sync")
    assert result.options == {"threads": 2, "provider": "cuda"}


def test_calls_whose_times_add_up_to_more_than_the_run_were_concurrent(parse):
    (result,) = documents(EARLY, **NAMES)
    assert (*figures(result), result.scenario, result.concurrency) == (7.8, 9, 500, "async", 4)
    assert parse(f"onnxruntime_perf_test -c 6 a.onnx\n{EARLY.read_text()}")[0].concurrency == 6


def test_the_earliest_release_s_output_is_read(parse):
    (result,) = parse("Total time cost:3.5\nTotal iterations:1000\nAverage time cost:3.5 ms\n")
    assert result.latency_mean_ms == 3.5


def test_each_run_keeps_its_own_figures_and_command(parse):
    found = parse(EARLY.read_text() + RECENT.read_text() + EARLY.read_text())
    assert [(r.latency_mean_ms, r.batch) for r in found] == [(7.8, 1), (2.5, 4), (7.8, 1)]


def test_output_reads_the_same_however_it_was_pasted(parse):
    text = RECENT.read_text().partition("Setting")[2]
    spellings = [text.upper(), text.replace(".", ","), text.replace(" ", "\t")]
    for spelled in [*spellings, re.sub("(?m)^", "[12:00:01] I/bench: ", text)]:
        assert list(map(figures, parse(spelled))) == [(2.5, 2.7, 399.6)]


def test_output_cut_anywhere_gives_no_other_figure(parse):
    text = RECENT.read_text()
    start = text.index("Total inference run")
    for end in range(start, text.index("P99")):
        (result,) = parse(text[:end])
        mean_ms, p90_ms, per_s = figures(result)
        assert mean_ms == 2.5 and p90_ms in (None, 2.7) and per_s in (None, 4 * 399.6)
    with pytest.raises(BadFileError, match="holds no timings"):
        parse(text[: start - 6])


def test_a_trace_gives_its_calls_and_its_kernels_medians_without_the_first_call():
    (result,) = documents(TRACE, **NAMES)
    assert (result.runs[0].samples_ms, result.runs[0].first_call_ms) == ([0.058, 0.025], 0.928)
    assert [(x.name, x.time_ms) for x in result.layers] == [
        ("stem", 0.0105),
        ("flat", 0.0035),
        ("fc", 0.004),
    ]
    assert (result.batch, result.model.shape, result.precision) == (2, "3x8x8", "fp32")
    assert (result.timing_scope, result.options) == ("host", {"profiled": True})


def test_work_follows_from_the_shapes_and_counts_weights_that_the_trace_leaves_out():
    conv, flatten, gemm = documents(TRACE, **NAMES)[0].layers
    assert conv.shape == "2x3x8x8 * 4x3x3x3 -> 2x4x6x6"
    assert (conv.mflops, conv.moved_bytes) == (2 * 288 * 27 / 1e6, 1536 + 432 + 1152)
    assert (flatten.mflops, flatten.moved_bytes) == (0, None)
    assert (gemm.mflops, gemm.weight_bytes) == (2 * 20 * 144 / 1e6, 144 * 10 * 4)


def test_a_convolution_whose_weights_are_left_out_has_unknown_work(parse):
    conv = parse(TRACE.read_text().replace(',{"float":[4,3,3,3]}', ""))[0].layers[0]
    assert (conv.mflops, conv.moved_bytes) == (None, None)


@pytest.mark.parametrize(("provider", "clock"), [("CUDA", "host"), ("Xnnpack", "device")])
def test_only_a_gpu_s_kernel_times_are_marked_as_launches(parse, provider, clock):
    (result,) = parse(TRACE.read_text().replace("CPUExec", f"{provider}Exec"))
    assert (result.profile.clock, result.placement.target) == (clock, provider)


def test_a_trace_cut_short_keeps_its_whole_calls(parse):
    text = TRACE.read_text()
    (result,) = parse(text[:-40])
    assert result.runs[0].samples_ms == [0.058]
    assert result.layers[0].time_ms == 0.014
    assert any("cut short" in note for note in result.notes)
    with pytest.raises(BadFileError, match="holds no timings"):
        parse(text[: text.index("model_run")])
    with pytest.raises(BadFileError, match=r"line 5, column \d+: the JSON is broken"):
        parse(text.replace('"dur" :17,', '"dur" :,'))


def test_calls_from_two_threads_are_kept_apart(parse):
    events = json.loads(TRACE.read_text())[2:]
    both = [event | {"tid": tid} for event in events for tid in (1, 2)]
    (result,) = parse(json.dumps(both))
    assert (result.scenario, result.concurrency, len(result.layers)) == ("async", 2, 3)
    assert result.runs[0].samples_ms == [0.058, 0.025] * 2


def test_a_trace_beside_a_timed_run_gives_it_layers_but_not_its_latency(parse, tmp_path):
    shutil.copy(TRACE, tmp_path)
    (result,) = parse(EARLY.read_text())
    assert (result.latency_mean_ms, result.runs, len(result.layers)) == (7.8, [], 3)


@needs_real_files
def test_real_output():
    file = "tool-output/onnxruntime/squeezenet-int8-cobalt100.txt"
    (result,) = documents(REAL / file, **NAMES)
    mean_ms, p90_ms, per_s = figures(result)
    assert_matches_expected(
        file, {"mean latency": mean_ms, "P90": p90_ms / 1000, "throughput": per_s}
    )


@needs_real_files
def test_real_traces_count_the_same_convolutions_fused_or_not():
    results = documents(REAL / "tool-output/local/onnxruntime", **NAMES)
    unfused, fused = ([x.mflops for x in r.layers if x.op == "Conv"] for r in results)
    assert unfused == fused == [3.538944, 9.437184, 18.874368]
