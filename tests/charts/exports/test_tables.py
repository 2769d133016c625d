import csv
import html
import io
import json
import re
from pathlib import Path

import pytest

from benchmarks_site.charts.exports.downloads import CHART_FORMATS
from benchmarks_site.charts.exports.table import ExportColumn, ExportRow, ExportTable, Number
from benchmarks_site.charts.exports.writers import write_table
from tests.charts.exports.test_figures import data_of
from tests.charts.test_chart import price
from tests.support.documents import document
from tests.support.profiles import conv, profiled, relu


def grid(markdown):
    lines = [line[2:-2].split(" | ") for line in markdown.splitlines() if line.startswith("|")]
    return [dict(zip(lines[0], cells, strict=True)) for cells in lines[2:]]


def runs(*medians_ms):
    return [{"samples_ms": [ms - 0.001, ms, ms + 0.001]} for ms in medians_ms]


def test_a_table_has_the_points_of_its_query_with_the_frontier_marked(export):
    query = {"hardware": "Tesla T4,NVIDIA A10", "batch": "1,8", "pricing": "rent"}
    points, text = json.loads(export("json", **query))["points"], export("md", **query)
    marked = [row["Hardware"].startswith("★") for row in grid(text)]
    assert marked == [point["on_frontier"] for point in points] and len(set(marked)) == 2
    costs = [float(row["Cost (USD/million)"]) for row in grid(text)]
    assert costs == pytest.approx([point["cost"] for point in points], rel=0.05)
    assert "Only: hardware NVIDIA A10, NVIDIA T4; batch 1, 8." in text
    for point in points:
        assert f"<{point['source_url']}>" in text and point["price_source"] in text


def test_digits_follow_the_interval_or_what_the_source_stated(add, export):
    add("Steady", runs=runs(4.513, 4.521, 4.529))
    add("Noisy", runs=runs(10.123, 12.345, 14.567))
    add("Stated", samples_ms=None, latency_mean_ms=23.0)
    add("Long", samples_ms=None, latency_mean_ms=31.41592)
    columns = ("Latency (ms)", "Throughput (items/s)", "Cost (USD/million)")
    # Student's t for three processes is 4.303: 4.303 × 0.008 ÷ √3 = 0.0199.
    assert [[row[name] for name in columns] for row in grid(export("md", model="toy"))] == [
        ["4.521 ± 0.020", "221", "0.452"],
        ["12 ± 6", "81", "1.2"],
        ["23", "43", "2.3"],
        ["31.4", "31.8", "3.14"],
    ]


def test_an_unknown_figure_is_a_dash(add, export):
    add(scenario="async", concurrency=2, precision="unknown")
    (row,) = grid(export("md", model="toy", scenario="async", cost="usd_per_hour"))
    assert row["Throughput (items/s)"] == row["Precision"] == "–"
    assert row["Cost (USD/h)"] == "0.360"


def test_energy_has_its_power_scope_and_no_prices(add, export):
    add(power_w=50, power_scope="board")
    text, figure = (export(format, model="toy", cost="joules") for format in ("md", "svg"))
    (row,) = grid(text)
    assert (row["Energy (J/item)"], row["Power"]) == ("0.400", "board")
    assert all("Power scope: board" in each and "USD" not in each for each in (text, figure))


def test_a_result_under_load_shows_its_rate_wherever_it_is_shown(add, export, client):
    for rate, ms in ((12.345, 5), (1234, 50)):
        add(scenario="load", rate_per_s=rate, throughput_per_s=rate, samples_ms=[ms])
    query = {"model": "toy", "scenario": "load"}
    text = export("md", **query)
    assert [(r["Load (requests/s)"], r["Notes"]) for r in grid(text)] == [
        ("12.345", "a"),
        ("1234", "a"),
    ]
    assert "serves its stated load" in text and "busy" not in text
    working = export("json", **query)
    assert "100% of the time at this load" in working and "% busy" not in working
    rows = csv.DictReader(io.StringIO(export("csv", **query)))
    assert [float(row["rate_per_s"]) for row in rows] == [12.345, 1234]
    assert [s["name"] for s in data_of(**query)["series"]] == ["A, 12.345/s", "A, 1234/s"]
    page = client.get("/", query).text
    assert "ms at batch 1 and 12.345 requests/s" in page and "A, 1234/s" in page
    assert '<span class="tag">at 1234 requests/s' in page


def test_runtimes_on_one_hardware_are_told_apart_by_name(add, client):
    add(runtime={"name": "openvino"}, precision="int8", samples_ms=[1])
    add(runtime={"name": "onnxruntime"}, precision="fp32", samples_ms=[2])
    figure, page = data_of(model="toy"), client.get("/?model=toy").text
    names = [series["name"] for series in figure["series"]]
    assert names == ["openvino int8", "onnxruntime fp32"] and "All on A." in figure["notes"][0]
    assert all(f'"{name}"' in page for name in names) and "(openvino int8, 1.00 ms" in page
    add(hardware="B")
    price("B", "rent", 1)
    assert {series["name"] for series in data_of(model="toy")["series"]} == {"A", "B"}


def test_a_figure_says_when_a_cost_leaves_out_what_is_unknown(add):
    add()
    assert "left out" not in str(data_of(model="toy")["notes"])
    price("A", "own", 100)
    notes = str(data_of(model="toy")["notes"])
    assert "Electricity is left out" in notes and "A host is left out" in notes


def test_markdown_keeps_a_name_as_text(add, export):
    name = r"a|b *c* _d_ <i> [e](f) `g` $h$ \ &amp; é"
    add(name)
    cell = grid(export("md", model="toy"))[0]["Hardware"].removeprefix("★ **").removesuffix("**")
    assert not re.search(r"[|*_<\[`$\\]", re.sub(r"\\.", "", cell))
    assert html.unescape(re.sub(r"\\(.)", r"\1", cell)) == name


@pytest.mark.parametrize("format", ["json", "csv", "md", "tex", "svg"])
def test_an_export_has_its_origin_source_assumptions_and_the_mlperf_footnote(add, export, format):
    add(suite="mlperf", source="Entry 42")
    text = export(format, model="toy", suite="mlperf", years=7.25, usd_per_kwh=0.375)
    for words in ("reported", "Entry 42", "7.25", "0.375", "not verified by MLCommons"):
        assert words in text


def test_other_suites_have_no_mlperf_footnote(export):
    assert "MLCommons" not in export("md", batch=1) + export("csv", batch=1)


def test_pandas_reads_the_csv_with_the_line_in_the_docs(export, monkeypatch):
    import pandas

    docs = (Path(__file__).parents[3] / "docs/guides/export.md").read_text()
    line = re.search(r"^points = (pandas\.read_csv.*)$", docs, re.MULTILINE)[1]
    read_csv = pandas.read_csv

    def read_here(url):
        query = dict(pair.split("=") for pair in url.partition("/api/v1/pareto/?")[2].split("&"))
        return read_csv(io.StringIO(export(**query)))

    monkeypatch.setattr(pandas, "read_csv", read_here)
    frame, points = eval(line), json.loads(export("json"))["points"]
    assert list(frame[frame.on_frontier].id) == [p["id"] for p in points if p["on_frontier"]]
    assert list(frame.cost) == pytest.approx([point["cost"] for point in points])
    assert set(frame.assumed_years) == {3}


def test_an_empty_selection_says_why_unless_it_is_data(add, export):
    add(batch=1)
    add(batch=2)
    query = {"model": "toy", "batch": 2, "cost": "joules"}
    assert json.loads(export("json", **query))["points"] == []
    assert export("csv", **query).count("\n") == 1
    for format in set(CHART_FORMATS) - {"json", "csv"}:
        detail = json.loads(export(format, expect=400, **query))["detail"]
        assert "filters hide 1 result" in detail and "Power was not measured" in detail


@pytest.mark.parametrize("query", [{"width": 3}, {"notes": "few"}, {"years": 0}, {"colour": 1}])
def test_a_bad_parameter_is_named(export, query):
    assert json.loads(export("pdf", expect=400, **query))["detail"].startswith(*query)


def test_the_charts_links_carry_its_query(client, db):
    page = client.get("/", {"model": "googlenet", "years": 2, "sort": "cost"}).text
    links = [html.unescape(link) for link in re.findall(r'href="(/api/v1/pareto/[^"]+)"', page)]
    assert {re.search(r"format=(\w+)", link)[1] for link in links} == set(CHART_FORMATS)
    assert all("?model=googlenet&years=2&format=" in link for link in links)
    response = client.get(next(link for link in links if "format=tex" in link))
    assert response["Content-Disposition"] == 'attachment; filename="pareto-googlenet.tex"'


def test_a_layer_comparison_is_a_table_with_its_sources(post, db, export):
    a = profiled([conv("stem", 12.3456), conv("head", 1.0), relu("act", 0.25)], source="Run one")
    b = profiled([conv("stem", 12.3111), conv("head", 3.0)])
    post([a, b])
    text = export("md", "compare", a=a["id"], b=b["id"])
    assert [list(row.values())[:5] for row in grid(text)] == [
        ["stem", "stem", "12.3", "12.3", "0.0"],
        ["★ **head**", "head", "1.00", "3.00", "2.00"],
        ["act", "(none)", "0.250", "", "-0.250"],
        ["Median latency", "Median latency", "13.7", "15.4", "1.7"],
    ]
    assert "Reported by lab" in text and "Run one" in text
    first = next(csv.DictReader(io.StringIO(export("csv", "compare", a=a["id"], b=b["id"]))))
    assert first["a_origin"] == "reported" and first["a_source"].endswith("Run one")


def test_a_comparison_of_mlperf_results_has_the_footnote(post, db, export):
    a, b = (profiled([conv("stem")], suite="mlperf") for _ in "ab")
    post([a, b])
    for format in ("csv", "md", "tex"):
        assert export(format, "compare", a=a["id"], b=b["id"]).count("not verified by") == 1
    caveats = json.loads(export("json", "compare", a=a["id"], b=b["id"]))["caveats"]
    assert " ".join(caveats).count("not verified by") == 1


def test_a_comparison_with_nothing_in_common_says_so(post, db, export):
    a, b = document(), document(samples_ms=None, scenario="async", throughput_per_s=5)
    post([a, b])
    for format in ("md", "tex"):
        text = export(format, "compare", a=a["id"], b=b["id"])
        assert "neither layers nor a latency" in text and "Layer in A" not in text


def test_a_tables_csv_is_unrounded_and_has_its_notes_as_a_column():
    columns = [ExportColumn("name", "Name"), ExportColumn("time_ms", "Time", "ms")]
    rows = [ExportRow(["=x", Number(1.23456, 0.1)], is_marked=True), ExportRow(["y", None])]
    text = write_table(ExportTable("", columns, rows, ["One.", "Two."], "Best."), "csv").decode()
    assert text.splitlines() == [
        "name,time_ms,time_ms_uncertainty,marked,table_notes",
        "'=x,1.23456,0.1,true,One. | Two.",
        "y,,,false,One. | Two.",
    ]
