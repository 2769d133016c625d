"""A large import is checked whole, and then stored in steps."""

import json

import pytest
from django.core.management import CommandError

from benchmarks_site.core import database
from benchmarks_site.imports import pipeline
from benchmarks_site.imports.models import Original
from benchmarks_site.results.models import Result
from tests.imports.test_import_routes import upload
from tests.support.callers import with_token
from tests.support.documents import document

pytestmark = pytest.mark.django_db

HEADER = "model,hardware,batch,latency_mean_ms\n"
TABLE = HEADER + "".join(f"toy,box,{batch},{batch / 2}\n" for batch in range(1, 6))


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(pipeline, "RESULTS_PER_STEP", 2)
    monkeypatch.setattr(database, "PAUSE_S", 0)


def stored_batches():
    results = Result.objects.filter(series__hardware__name="box")
    return sorted(results.values_list("series__batch", flat=True))


def fail_between_steps(patch):
    def fail():
        raise OSError(5, "Input/output error")

    patch.setattr(pipeline, "pause_for_writers", fail)


def test_an_interrupted_import_says_so_and_running_it_again_adds_the_rest(command, monkeypatch):
    with monkeypatch.context() as patch:
        fail_between_steps(patch)
        with pytest.raises(CommandError, match="Some of the results"):
            command("import_results", TABLE)
    assert stored_batches() == [1, 2]
    assert "3 added, 2 stored already" in command("import_results", TABLE)[0]
    assert stored_batches() == [1, 2, 3, 4, 5]
    assert Original.objects.get().results.count() == 5


def test_the_api_says_that_part_was_stored(monkeypatch):
    fail_between_steps(monkeypatch)
    reply = upload(with_token("lab"), {"a.csv": TABLE})
    assert "Some of the results were stored" in reply.json()["detail"]


def test_a_conflict_in_the_last_step_leaves_nothing_stored(command, post):
    post(taken := document())
    table = "id," + TABLE.replace("\ntoy", "\n,toy") + f"{taken['id']},toy,box,6,3\n"
    with pytest.raises(CommandError, match=r"already belongs .* Nothing was stored"):
        command("import_results", table)
    assert stored_batches() == []


def test_a_dry_run_in_steps_gives_every_result_and_stores_none(command):
    details, totals = command("import_results", TABLE, "--dry-run")
    assert [detail["batch"] for detail in json.loads(details)] == [1, 2, 3, 4, 5]
    assert "5 would be added" in totals and stored_batches() == []
