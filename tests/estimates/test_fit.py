import json
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from benchmarks_site.catalog.models import Model
from benchmarks_site.estimates.forms import compiler_log
from benchmarks_site.estimates.targets import find_target
from benchmarks_site.fleet.roles import Role
from benchmarks_site.results.ingest import retract
from benchmarks_site.results.models import Result
from tests.formats import graphs
from tests.support.documents import document
from tests.support.lab import CPU

pytestmark = pytest.mark.django_db

GPU = CPU | {"kind": "cuda", "memory_bytes": 100_000}
ERROR = '[Error 25] Myriad Error: "Matmul scratch memory [112640] lower than required [{}]"'


def check_fit(*arguments):
    call_command("check_fit", *arguments, stdout=(out := StringIO()))
    return out.getvalue()


@pytest.fixture
def tiny(tmp_path):
    return graphs.save(graphs.fixed_batch_cnn(), tmp_path / "tiny.onnx")


def test_the_command_names_the_sticks_limits_and_reads_its_compilers_log(tiny, tmp_path):
    error = 'Myriad Error: "Matmul scratch memory [112640] lower than required [165392]"\r\n'
    (log := tmp_path / "compile.log").write_text(error, "utf-16")
    for extra, scratch in (([], "unknown"), (["--log", log], "fail")):
        limits = json.loads(check_fit(tiny, "--target", "ncs", "--json", *extra))["limits"]
        assert [(limit["name"], limit["verdict"]) for limit in limits] == [
            ("graph_file", "pass"),
            ("intermediate_buffer", "pass"),
            ("scratch", scratch),
        ]


def test_the_latest_imported_error_stands_in_for_a_log_until_it_is_retracted(
    command, post, tiny, tmp_path
):
    def scratch(*extra):
        return json.loads(check_fit(tiny, "--target", "ncs", "--json", *extra))["limits"][2]

    command("import_results", ERROR.format(300000), "--model", "tiny", "--date", "2024-02-01")
    command("import_results", ERROR.format(200000), "--model", "tiny", "--date", "2024-01-01")
    command("import_results", ERROR.format(400000), "--model", "other")
    post(document(model="tiny", hardware="ncs", status="failed", reason="Unplugged."))
    latest = Result.objects.get(reason__contains="300000")

    assert f"300 kB, according to result {latest.uuid} of 2024-02-01" in scratch()["detail"]
    (log := tmp_path / "own.log").write_text(ERROR.format(150000))
    assert scratch("--log", log)["needed_bytes"] == 150000
    retract(latest, "Another network's log.")
    assert scratch()["needed_bytes"] == 200000

    Model.objects.filter(name="tiny").update(is_private=True)
    assert compiler_log("", latest.series.model, find_target("ncs"), Role.VISITOR)[0] == ""


def test_an_ethos_us_memory_must_be_given(tiny):
    assert "int8, batch 1: unknown" in check_fit(tiny, "--target", "ethos-u55")
    said = check_fit(tiny, "--target", "ethos-u55", "--memory", "4KiB", "--batch", "4")
    assert "memory: fail" in said and "The largest batch that could fit: 3" in said
    with pytest.raises(CommandError, match="'abacus' is not known"):
        check_fit(tiny, "--target", "abacus")


def test_targets_go_by_any_of_their_names():
    assert find_target("jetson-nano").memory_bytes == 4 * 2**30
    assert find_target("t4").memory_bytes == 16 * 2**30
    assert find_target("ethos-u65-256").name == "Ethos-U65"
    assert find_target("ncs2").rules == "memory"


def test_an_upload_is_checked_by_api_and_page_and_sweeps_skip_what_cannot_fit(
    client, command, staff, agent, get, tiny
):
    staff.upload(tiny.read_bytes())
    fit = get("fit", model="tiny", target="t4", memory="100kB")
    assert (fit["verdict"], fit["largest_batch"]) == ("pass", 49)
    page = client.get("/models/tiny/", {"target": "NVIDIA T4", "memory": "100kB", "batch": 50})
    assert "it does not fit" in page.text and "At most 49" in page.text
    assert "Sign in" in get("fit", 400, model="tiny", target="t4", shapes="1x3x8x8")["detail"]
    command("import_results", ERROR.format(200000), "--model", "tiny")
    assert get("fit", model="tiny", target="ncs")["limits"][2]["needed_bytes"] == 200000
    assert "according to result" in client.get("/models/tiny/", {"target": "ncs"}).text

    agent.announce(GPU)
    sweep = staff.sweep("tiny", batches=[49, 50], profile=True)
    assert [job["batch"] for job in sweep["jobs"]] == [49]
    assert sweep["skipped"][0]["reason"].startswith("At batch 50 it can't fit. The weights take")


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"model": "resnet50"}, "target: This field is required"),
        ({"model": "resnet50", "target": "abacus"}, "target: 'abacus' is not known"),
        ({"model": "resnet50", "target": "t4", "memory": "2"}, "memory: '2' is not a size"),
        ({"model": "resnet50", "target": "t4", "batch": "0"}, "batch:"),
        ({"target": "t4"}, "model: This field is required"),
    ],
)
def test_a_bad_query_names_its_parameter(get, query, words):
    assert words in get("fit", 400, **query)["detail"]


def test_a_model_with_no_file_says_how_to_check_it(client, post, get):
    post(document(model="mine"))
    assert "has no file" in get("fit", 400, model="mine", target="ncs")["detail"]
    assert "check_fit FILE.onnx" in client.get("/models/mine/").text
