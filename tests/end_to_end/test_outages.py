"""Tests a real server whose disk fills up, or whose PostgreSQL restarts."""

import json
import shlex
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest

from bench.postgres import new_database, postgres_server, stopped
from bench.site import DIRECT
from bench.synthetic import made_up_result, made_up_samples_ms
from runners.uploads.client import Client, SiteUnavailableError
from tests.end_to_end.lab import Person
from tests.support.processes import BIN, Site, wait_for
from tests.support.services import postgres_url, prepared_site

# The disk is mounted in a namespace of the server's own, so it needs no root and goes with it.
IN_NAMESPACE = ["unshare", "--map-root-user", "--mount"]
MOUNT = ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs"]


def fetch(site, path, body=None):
    try:
        response = DIRECT.open(urllib.request.Request(site.url + path, body), timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read()


def upload(site, samples=1000):
    result = made_up_result("resnet18", 0, made_up_samples_ms(0, samples))
    Client(site.url, site.staff_token).post_results(json.dumps(result).encode())
    return result["id"]


def assert_unavailable(cause, request, *arguments):
    with pytest.raises(SiteUnavailableError, match=f"503: .*{cause}") as caught:
        request(*arguments)
    assert caught.value.retry_after_s > 0


def assert_recovered(site):
    assert site.get("/healthz") == b"ok\n"
    for samples in (1000, 200_000):
        upload(site, samples)
    # A background task inspects the model.
    person = Person(site.url, site.staff_token)
    person.wait_until_inspected(person.upload("after-the-outage"))
    assert "Traceback" not in site.log.read_text()


def put_on_small_disk(site):
    if subprocess.run(
        shlex.join([*IN_NAMESPACE, *MOUNT, str(site.folder)]), shell=True, capture_output=True
    ).returncode:
        pytest.skip("A small tmpfs can't be mounted here, as that needs Linux's user namespaces.")
    disk = site.folder / "disk"
    disk.mkdir()
    script = f"""{shlex.join([*MOUNT, str(disk)])} && cp -r home/. disk &&
        PARETOBOARD_HOME={shlex.quote(str(disk))} exec "$0" "$@" """
    command = shlex.join([*IN_NAMESPACE, "sh", "-c", script, str(BIN / "paretoboard")])
    (site.folder / "paretoboard").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (site.folder / "paretoboard").chmod(0o755)
    site.programs = site.folder
    return disk


def test_a_full_disk_is_named_and_the_site_goes_on_once_there_is_room(tmp_path):
    site = prepared_site(tmp_path)
    disk = put_on_small_disk(site)
    with site.started():
        stored = [upload(site)]
        filler = Path(f"/proc/{site.process.pid}/root{disk}/filler")
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(2**20))

        def upload_until_refused():
            # SQLite first reuses the room that its log already has.
            for _ in range(1000):
                stored.append(upload(site, 20_000))

        assert_unavailable("disk is full", upload_until_refused)
        assert_unavailable("disk is full", upload, site, 200_000)
        assert_unavailable("disk is full", Client(site.url, site.staff_token).post, "models/", {})
        status, headers, body = fetch(site, "/healthz")
        assert (status, headers["Retry-After"]) == (503, "30") and b"disk is full" in body
        assert len(site.get("/static/vendor/plotly-basic.min.js")) > 2**19
        assert b"ResNet" in site.get("/")
        assert site.get("/api/v1/pareto/?model=resnet50&format=pdf").startswith(b"%PDF")

        filler.unlink()
        assert [site.json(f"results/{id}/")["id"] for id in stored] == stored
        assert_recovered(site)


def test_a_restart_of_postgresql_is_named_and_the_site_goes_on_after_it(tmp_path):
    # This skips the test where PostgreSQL is missing. The server to restart is the test's own.
    postgres_url()
    with postgres_server(durable=False) as server:
        site = Site(tmp_path, DATABASE_URL=new_database(server))
        site.staff_token = site.token("staff", "--staff")
        with site.started():
            upload(site)
            with stopped(server):
                for samples in (1000, 200_000):
                    assert_unavailable("database does not answer", upload, site, samples)
                for path, kind in {
                    "/": "html",
                    "/api/v1/results/": "json",
                    "/healthz": "plain",
                }.items():
                    status, headers, body = fetch(site, path)
                    assert (status, headers["Retry-After"]) == (503, "5")
                    assert headers.get_content_subtype() == kind
                    assert b"database does not answer" in body
                assert site.get("/static/css/site.css")
                # Only the periodic tasks add to the log from here on.
                logged = site.log.read_text()
                wait_for(lambda: site.log.read_text() != logged, "a task to meet the outage")
            assert_recovered(site)
