import csv
import gzip
import html
import io
import re
from uuid import UUID

import jsonschema
import pytest
from drf_spectacular.validation import validate_schema

from benchmarks_site.results import listing, newest_first
from benchmarks_site.results.models import Result, Series
from benchmarks_site.results.newest_first import ResultSearch
from benchmarks_site.results.rows import read_rows, results_for_rows
from tests.support.documents import FROM_OUR_RUNNER, document

pytestmark = pytest.mark.django_db

# Outside scripts depend on these names, in this order.
ROW = (
    "id,model,variant,shape,hardware,units,runtime,runtime_version,precision,batch,suite,scenario,"
    "concurrency,rate_per_s,timing_scope,origin,status,latency_mean_ms,latency_p50_ms,"
    "latency_p90_ms,latency_p99_ms,throughput_per_s,compile_s,power_w,power_scope,source,date,"
)


def test_pages_and_the_csv_hold_every_row_once(client, get, monkeypatch):
    monkeypatch.setattr(listing, "_ROWS_PER_QUERY", 70)
    page, ids = {"next": "/api/v1/results/"}, []
    while page["next"]:
        page = client.get(page["next"]).json()
        ids += [row["id"] for row in page["results"]]
    text = get("results", format="csv")
    assert text.startswith(ROW)
    assert [row["id"] for row in csv.DictReader(io.StringIO(text))] == ids
    assert len(set(ids)) == Result.objects.count() > 300


def test_the_csv_is_the_same_when_compressed(client, get, monkeypatch):
    monkeypatch.setattr(listing, "_ROWS_PER_QUERY", 200)
    reply = client.get("/api/v1/results/?format=csv", headers={"Accept-Encoding": "gzip"})
    assert gzip.decompress(b"".join(reply)).decode() == get("results", format="csv")


@pytest.mark.parametrize("few_series", [1, 100])
def test_results_that_are_far_back_are_found_like_the_newest(post, monkeypatch, few_series):
    monkeypatch.setattr(newest_first, "_SCANNED_RESULTS", 3)
    monkeypatch.setattr(newest_first, "_FEW_SERIES", few_series)
    failed = {"status": "failed", "reason": "It crashed.", "samples_ms": ()}
    post(
        [document(model=f"m{n % 2}", batch=n % 3 + 1, **failed if n % 5 else {}) for n in range(20)]
    )
    series = Series.objects.filter(model__name="m1")
    for search, wanted in [
        (ResultSearch(series), {"series__in": series}),
        (ResultSearch(statuses=["failed"]), {"status": "failed"}),
        (ResultSearch(origins=["reported"]), {"origin": "reported"}),
        (
            ResultSearch(series, ["reported", "measured"], ["ok"]),
            {"series__in": series, "status": "ok"},
        ),
    ]:
        ids = sorted(Result.objects.filter(**wanted).values_list("pk", flat=True))
        assert search.ids(100) == search.ids(100, 10**30) == ids[::-1]
        assert search.ids(7, oldest_first=True) == ids[:7]
        assert search.ids(7, ids[-1]) == ids[-2::-1][:7]
        assert search.ids(7, ids[0], oldest_first=True) == ids[1:8]


def test_previous_leads_back_to_the_page_that_next_left(client):
    def follow(page, words):
        return client.get(html.unescape(re.search(f'href="([^"]+)">{words}<', page.text)[1]))

    first = client.get("/results/?page_size=3&origin=published")
    second = follow(first, "Next →")
    back = follow(follow(second, "Next →"), "← Previous")
    assert back.context["rows"] == second.context["rows"] != first.context["rows"]
    assert follow(back, "← Previous").context["rows"] == first.context["rows"]


def test_rows_read_as_text_have_the_values_that_django_reads(post):
    times = ["0001-01-01T00:00:00Z", "2025-01-01T23:00:00.1200-05:00", "2025-06-30T00:00:00Z"]
    odd = {"notes": ['"é" \\ 🙂\n'], "warnings": ["[]"], "options": {"threads": 2}}
    post([document(measured_at=at, **odd) for at in times] + [document(model="shapeless")])
    results = results_for_rows().order_by("pk")
    rows = read_rows(results)
    for row, result in zip(rows, results, strict=True):
        assert (row.id, row.warnings) == (str(result.uuid), result.warnings)
        assert (row.measured_at, row.date) == (result.measured_at, result.measured_at.date())
        assert row.series_options == result.series.options
    assert (rows[-2].notes[0], rows[-2].options) == (odd["notes"][0], "threads=2")
    assert (rows[-1].shape, rows[-1].options, rows[-1].source) == (None, None, None)


def test_the_list_filters_by_any_spelling(get):
    rows = get("results", model="ResNet-50", hardware="ncs2", scenario="sync")["results"]
    assert sorted(row["latency_mean_ms"] for row in rows) == [59.04, 116.2, 231.35]


@pytest.mark.parametrize(
    "name", ["model", "hardware", "status", "format", "colour", "cursor", "page_size"]
)
def test_an_unknown_filter_value_is_refused_by_name(get, name):
    assert get("results", expect=400, **{name: "abacus"})["detail"].startswith(f"{name}: ")


def test_a_near_miss_gets_a_suggestion(get):
    assert "Did you mean 'resnet50'" in get("results", expect=400, model="resnet500")["detail"]


@pytest.mark.parametrize("route", [f"results/{UUID(int=7)}", "results/7", "nothing"])
def test_what_does_not_exist_is_a_404_in_json(get, route):
    assert get(route, expect=404)["detail"]


def test_names_are_not_formulas_in_csv(post, get):
    post(document(model="=1+1", hardware="@SUM(A1)", runtime={"name": "+x", "version": "-1"}))
    (row,) = csv.DictReader(io.StringIO(get("results", format="csv", model="=1+1")))
    cells = [row[name] for name in ("model", "hardware", "runtime", "runtime_version")]
    assert cells == ["'=1+1", "'@SUM(A1)", "'+x", "'-1"]
    assert row["latency_p99_ms"] == ""


def test_the_schema_is_valid_and_real_traffic_fits_it(post, get, stored):
    schema = get("schema", format="json")
    validate_schema(schema)
    assert set(schema["paths"]) >= {"/api/v1/results/", "/api/v1/results/{id}/", "/api/v1/pareto/"}
    sent = document(**FROM_OUR_RUNNER)
    for name, value in {
        "ResultDocument": sent,
        "ResultDetail": stored(sent),
        "Receipts": post(sent, expect=200),
        "ResultPage": get("results"),
        "Pareto": get("pareto", batch=1),
        "Error": get("pareto", expect=400, batch=0),
    }.items():
        jsonschema.validate(value, {**schema, "$ref": f"#/components/schemas/{name}"})
