"""Options are stored by name and notes as codes, and both survive an export."""

import csv
import io

import pytest

from benchmarks_site.results.models import Result
from benchmarks_site.results.options import format_options, read_options_cell
from tests.support.documents import document

ALIKE = [{"a": "1;b=2"}, {"a": "1", "b": "2"}]


@pytest.mark.parametrize(
    "options",
    [*ALIKE, {"a=1;b": "2"}, {"a": '"x', "b": 'y"'}, {"a": '"1;2"'}, {"a": " é\\;"}, {"a": "b=c"}],
)
def test_any_options_are_read_back_from_their_text(options):
    assert read_options_cell(format_options(options)) == options


def test_ordinary_options_have_no_quotes_and_a_table_may_be_loose():
    assert format_options({"threads": "2", "fusion": "off"}) == "fusion=off;threads=2"
    assert read_options_cell(' a = 1 ;; fast; c="x";') == {"a": "1", "fast": "on", "c": '"x"'}


@pytest.mark.django_db
def test_an_export_that_is_imported_keeps_its_options_apart_and_its_codes(post, get, command):
    untuned = {"trials_per_kernel": 0, "duration_s": 0, "kernels": 3}
    post([document(model="toy", options=o, tuning=untuned, notes=["untuned"]) for o in ALIKE])
    before = get("results", model="toy")["results"]
    assert [row["series_options"] for row in before] == ALIKE[::-1]
    assert before[0]["note_codes"] == [None, "untuned", "shape_assumed"]
    exported = get("results", model="toy", format="csv").replace(",toy,", ",copy,")
    assert next(csv.reader(io.StringIO(exported)))[38] == "task"
    command("import_results", exported.replace("id,", "ignored,", 1))
    after = get("results", model="copy")["results"]
    for name in ("options", "series_options", "notes", "note_codes"):
        assert sorted(str(row[name]) for row in after) == sorted(str(row[name]) for row in before)
    for model in ("toy", "copy"):
        results = Result.objects.filter(series__model__name=model)
        assert results.values("series").distinct().count() == 2


@pytest.mark.django_db
def test_an_mlperf_scenario_is_not_found_inside_another_option(post, get):
    sent = [{"scenario": "Server"}, {"scenario": "Offline", "system": "x;scenario=Server"}]
    post([document(model="toy", suite="mlperf", options=options) for options in sent])
    (row,) = get("results", model="toy", mlperf_scenario="Server")["results"]
    assert row["series_options"] == sent[0]
