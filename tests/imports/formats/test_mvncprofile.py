import re

import pytest

from benchmarks_site.imports.tables.text import BadFileError
from tests.imports.formats.sample_files import (
    REAL,
    SAMPLES,
    assert_matches_expected,
    documents,
    needs_real_files,
    read,
)

FIRST, SECOND, REFUSED = (
    (SAMPLES / "mvncprofile" / name).read_text()
    for name in ("one-line-header.txt", "two-line-header.txt", "scratch-error.log")
)


@pytest.fixture
def results(tmp_path):
    def of(text):
        (path := tmp_path / "pasted").write_text(text)
        return documents(path, model="net")

    return of


def figures(run):
    return [(x.name, x.mflops, x.bandwidth_mb_s, x.time_ms) for x in run.layers]


def test_columns_that_ran_together_are_parted_by_their_decimals():
    (run,) = documents(SAMPLES / "mvncprofile/two-line-header.txt")
    assert figures(run) == [
        ("input", 0, 150000.5, 0.004),
        ("block 1/conv", 310.2, 640.1, 12.496),
        ("fc", 95, 20.3, 1240),
    ]
    assert (run.model.name, run.hardware.name) == ("lenet", "Intel Neural Compute Stick")
    assert (run.latency_mean_ms, run.timing_scope, run.options) == (
        1252.5,
        "device",
        {"shaves": 12},
    )


@pytest.mark.parametrize("text", [FIRST, SECOND], ids=["first", "second"])
def test_a_table_reads_the_same_as_a_forum_shows_it(results, text):
    clean = results(text)
    assert results(f"Hello, I get this: {' '.join(text.split())} Why so slow?") == clean
    assert results(re.sub(r"(?m)^", "> 1 Mar 2 10:00:01.5 ", re.sub(" +", "\t", text))) == clean
    assert results(re.sub(r"(?<=\d)\.(?=\d)(?!00,)", ",", text)) == clean


@pytest.mark.parametrize("text", [FIRST, SECOND], ids=["first", "second"])
def test_a_table_cut_short_keeps_its_whole_rows_and_has_no_latency(results, text):
    (whole,) = results(text)
    last_row_end, total_end = text.index("\n---"), text.rindex("\n---")
    for end, count in ((last_row_end - 1, 2), (last_row_end, 3), (total_end - 1, 3)):
        (run,) = results(text[:end])
        assert (run.status, run.latency_mean_ms) == ("invalid", None)
        assert figures(run) == figures(whole)[:count] and "cut short" in run.reason


def test_rows_that_were_left_out_are_a_warning_and_the_total_stands(results):
    (run,) = results(re.sub(r"1  +pool.*", "...", FIRST))
    assert run.latency_mean_ms == 7.5 and "2 layers take 6.6 ms of the 7.5" in run.warnings[0]
    with pytest.raises(BadFileError, match="more than their total"):
        results(FIRST.replace("7.50", "0.75"))


def test_each_table_and_each_size_error_is_a_result(results):
    no_room = "[Error 35] Setup Error: Not enough resources on Myriad to process this network"
    runs = results(f"{FIRST}{REFUSED}{SECOND}{no_room}.")
    assert [run.latency_mean_ms for run in runs] == [7.5, None, 1252.5, None]
    assert [(run.status, run.reason) for run in runs[1::2]] == [
        ("failed", REFUSED.splitlines()[-1]),
        ("failed", no_room),
    ]


def test_another_error_is_quoted_and_stores_nothing(results):
    with pytest.raises(BadFileError, match=r"no timings\. The tool failed: \[Error 4\] Toolkit"):
        results("mvNCCompile v02.00\n[Error 4] Toolkit Error: Stage Type Not Supported: Loop\n")


@needs_real_files
@pytest.mark.parametrize("name", ["v1-layout-googlenet.txt", "v2-layout-vgg16.txt"])
def test_the_real_files_give_the_right_answers(name):
    (item,), notices = read(REAL / (file := f"tool-output/mvncprofile/{name}"), model="net")
    run = item.decoded.document
    found = {"layers": len(run.layers), "layer 0 time": run.layers[0].time_ms}
    assert_matches_expected(file, found | {"total inference time": run.latency_mean_ms})
    assert not run.warnings and not notices
