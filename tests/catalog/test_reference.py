import shutil
from types import SimpleNamespace

import pytest

from benchmarks_site.catalog.lookup import find_entry
from benchmarks_site.catalog.models import Hardware, Model, Price
from benchmarks_site.catalog.names import name_key
from benchmarks_site.imports import shipped
from benchmarks_site.results.models import Result, Series
from runners.formats.loading import load_model
from runners.formats.onnx import zoo
from runners.formats.shapes import describe_shapes

pytestmark = pytest.mark.django_db

ASKED_ABOUT = ["A100", "A10", "V100", "T4", "P100", "K80", "Jetson Nano", "Jetson Xavier", "NCS2"]


@pytest.mark.parametrize("name", [*ASKED_ABOUT, "Raspberry Pi", "Core i9-12900"])
def test_the_first_chart_has_cited_and_priced_points_for(get, name):
    points = get("pareto", hardware=name)["points"]
    assert points
    for point in points:
        assert point["origin"] == "published"
        assert all(point[field] for field in ("source", "source_url", "price_source", "price_date"))


def test_yolo26n_is_priced_on_seven_kinds_of_hardware(get):
    points = get("pareto", model="yolo26n")["points"]
    assert len({point["hardware"] for point in points}) >= 7
    nano = [p for p in points if p["hardware"] == "NVIDIA Jetson Orin Nano Super"]
    assert [p["latency_mean_ms"] for p in nano if p["precision"] == "fp16"] == [4.57]


def test_bert_has_current_hardware_at_the_shape_that_a_runner_states(get):
    shapes = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (1, 128))
    shape = describe_shapes(shapes, SimpleNamespace(axes=dict.fromkeys(shapes, 0)))
    points = get("pareto", model="bert-base-uncased", shape=shape)["points"]
    wanted = {"NVIDIA L4", "NVIDIA L40S", "NVIDIA T4", "Intel Core Ultra 7 165H"}
    assert wanted <= {point["hardware"] for point in points}


def test_mxnets_latencies_are_labelled_as_derived(get):
    rows = get("results", runtime="mxnet", hardware="P100", batch=32)["results"]
    assert [(r["derived"], r["timing_scope"], r["throughput_per_s"]) for r in rows] == [
        ("latency", "device", 713.17)
    ]
    assert rows[0]["latency_mean_ms"] == pytest.approx(44.870, abs=0.001)


def test_no_published_row_hides_another_or_mixes_runs():
    assert Series.objects.count() == Result.objects.count()
    assert not any(Result.objects.values_list("warnings", flat=True))
    in_suite = Result.objects.filter(series__suite="mlperf")
    assert set(in_suite) == set(Result.objects.filter(source__startswith="MLPerf"))


def test_every_shipped_alias_finds_its_own_entry():
    for kind, table in ((Hardware, "hardware.csv"), (Model, "models.csv")):
        for row in shipped.read_shipped_table(shipped.DATA / table):
            for alias in filter(None, [row["name"], *row["aliases"].split("|")]):
                assert find_entry(kind, alias).name == row["name"], alias


def test_spellings_that_differ_in_meaning_stay_apart():
    names = ["Pi 3B", "Pi 3B+", "net v1.5", "net v15", "net v1 5", "模型", "模特", "---", "___"]
    assert len(set(map(name_key, names))) == len(names)


@pytest.mark.parametrize("name", zoo.NAMES)
def test_the_catalogue_knows_the_zoos_graph(name, tmp_path):
    model, graph = load_model(name, tmp_path), Model.objects.get(name=name).graphs.get()
    macs_per_item = model.prepare(1, {}, tmp_path).macs_per_item
    assert (graph.sha256, graph.variant or None) == (model.graph_sha256, model.origin.variant)
    assert (graph.parameters, graph.macs_per_item) == (model.parameters, macs_per_item)
    shutil.rmtree(tmp_path)


def edited_copy(source, folder, table, edit):
    shutil.copytree(source, folder)
    header, first, *rest = (folder / table).read_text().splitlines(keepends=True)
    (folder / table).write_text("".join([header, edit(first), *rest]))
    return folder


def test_an_upgrade_adds_a_corrected_row_and_retracts_the_old_one(tmp_path):
    count = Result.objects.count()
    shipped.load_published(
        edited_copy(shipped.DATA, tmp_path / "d", "published.csv", "new-".__add__)
    )
    (old,) = Result.objects.filter(status="retracted")
    assert Result.objects.count() == count + 1
    assert old.series.latest_valid == Result.objects.latest("pk")


def test_an_upgrade_withdraws_a_dropped_price_and_keeps_peoples_edits(tmp_path):
    Hardware.objects.filter(name="NVIDIA T4").update(rated_power_w=1, edited=True)
    Hardware.objects.filter(name="NVIDIA A10").update(rated_power_w=1)
    count = Price.objects.count()
    shipped.load_catalog(edited_copy(shipped.DATA, tmp_path / "d", "prices.csv", lambda line: ""))
    assert (Price.objects.count(), Price.objects.exclude(withdrawn_reason="").count()) == (count, 1)
    assert [find_entry(Hardware, name).rated_power_w for name in ("T4", "A10")] == [1, 150]
