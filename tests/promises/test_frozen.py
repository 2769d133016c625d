"""Opens documents and a site that version 1 wrote. Never edit the files in frozen/: add others.

Their figures are made up, or cut down from a run of a tiny model.
"""

import hashlib
import json
import re
import sqlite3
import tarfile
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest

from benchmarks_site.results.documents import decode_document
from runners.protocol.job import JobDocument, decode
from tests.end_to_end.lab import Caller, LightAgent
from tests.promises.comparison import assert_compatible
from tests.support.processes import Site

FROZEN = Path(__file__).with_name("frozen")
# Only users write these. The catalogue and the published figures change with upgrades.
USERS_TABLES = ("auth_user", "fleet_token", "results_contribution", "results_payload")
FROZEN_ON = "2026-12-25"


def frozen(name):
    return json.loads((FROZEN / name).read_text())


def users_rows(home):
    with closing(sqlite3.connect(home / "db.sqlite3")) as database:
        database.row_factory = sqlite3.Row
        return {
            table: {row[0]: dict(row) for row in database.execute(f"SELECT * FROM {table}")}
            for table in USERS_TABLES
        }


@pytest.fixture(scope="module")
def old_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("old-site"))
    with tarfile.open(FROZEN / "site_1.tar.xz") as archive:
        archive.extractall(site.folder / "home", filter="data")
    site.rows_before = users_rows(site.folder / "home")
    with site.started():
        site.staff = Caller(site.url, frozen("site_1.json")["token"])
        yield site


def test_a_version_1_result_is_read_whole():
    sent = frozen("result_1.json")
    assert_compatible(asdict(decode_document(sent).document), sent)


def test_a_version_1_job_is_read_whole():
    sent = frozen("job_1.json")
    assert_compatible(asdict(decode(JobDocument, sent)), sent)


def test_an_old_site_gives_the_replies_that_it_gave(old_site):
    for route, reply in frozen("site_1.json")["replies"].items():
        text = old_site.staff.call(route).decode().replace(old_site.url, "")
        # A citation gives the day on which it was fetched.
        text = re.sub(r"Accessed \d{4}-\d\d-\d\d", f"Accessed {FROZEN_ON}", text)
        assert_compatible(json.loads(text), reply, route)
    assert all(old_site.rows_before.values())
    assert_compatible(users_rows(old_site.folder / "home"), old_site.rows_before)


def test_its_one_history_is_listed(old_site):
    assert old_site.get("/changes/histories/").count(b'/history/"') == 1


def test_its_files_still_download(old_site):
    replies = frozen("site_1.json")["replies"]
    (snapshot,) = (reply for route, reply in replies.items() if route.startswith("snapshots/"))
    bundle = old_site.get(snapshot["bundle_url"])
    assert hashlib.sha256(bundle).hexdigest() == snapshot["bundle_sha256"]
    assert b"trtexec" in old_site.staff.call("originals/1/")


def test_an_old_runner_can_send_its_result_again(old_site):
    status, reply = old_site.post(frozen("result_1.json"), old_site.staff.token)
    assert (status, reply["results"][0]["created"]) == (200, False)


def test_a_job_that_was_queued_goes_out_as_an_old_agent_expects_it(old_site):
    agent = LightAgent(old_site.url, old_site.token("board"))
    job, old = agent.claim(), frozen("job_1.json")
    agent.fetch(job)
    assert (job["id"], job["schema_version"]) == (2, old["schema_version"])
    assert job.keys() >= old.keys() and job["workload"].keys() >= old["workload"].keys()
