"""Tests the outages that can be caused on any machine, with SQLite's real errors."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from django.db import connection
from django.test import Client

from benchmarks_site.core import task_leases
from benchmarks_site.fleet import rate_limits
from benchmarks_site.jobs.models import ModelFile
from benchmarks_site.results.api import results as results_api
from tests.support.callers import send, with_token
from tests.support.documents import document

pytestmark = pytest.mark.django_db


def fill_database(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA max_page_count = 2")
        database.execute("CREATE TABLE large AS SELECT zeroblob(100000)")


def write_to_locked_database(path):
    with closing(sqlite3.connect(path)) as holder, closing(sqlite3.connect(path, 0)) as writer:
        holder.execute("BEGIN IMMEDIATE")
        writer.execute("BEGIN IMMEDIATE")


def query_missing_table(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("SELECT * FROM missing")


@pytest.fixture
def full_disk(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)


@pytest.mark.parametrize(
    ("failure", "status", "cause"),
    [
        (fill_database, 503, "disk is full"),
        (write_to_locked_database, 503, "database is locked"),
        (query_missing_table, 500, "unexpected error"),
    ],
)
def test_a_failure_is_json_on_the_api_and_a_page_elsewhere(
    db, monkeypatch, tmp_path, failure, status, cause
):
    def fail(*arguments):
        with connection.wrap_database_errors:
            failure(tmp_path / "other.sqlite3")

    runner = with_token("lab")
    runner.raise_request_exception = False
    monkeypatch.setattr(results_api, "accept_results", fail)
    reply = send(runner, "results", document())
    assert reply.status_code == status and cause in reply.json()["detail"]
    assert ("Retry-After" in reply) == (status == 503)

    # This one is raised in middleware.
    monkeypatch.setattr(rate_limits, "spend", fail)
    page = Client(raise_request_exception=False).post("/sign-in/", {"username": "ada"})
    assert page.status_code == status and cause in page.text and "<h1>" in page.text


def test_the_health_check_names_a_full_disk(db, client, full_disk):
    reply = client.get("/healthz")
    assert reply.status_code == 503 and "disk is full" in reply.text


def test_background_work_waits_out_a_full_disk_without_using_up_its_tries(db, full_disk):
    def work(model_file, folder):
        raise OSError(28, "No space left on device")

    waiting = ModelFile.objects.create(name="tiny", size_bytes=1)
    task_leases.run_with_lease(
        ModelFile, waiting.pk, work, lambda model_file, reason: pytest.fail(reason)
    )
    waiting.refresh_from_db()
    assert (waiting.state, waiting.tries) == ("pending", 0)
