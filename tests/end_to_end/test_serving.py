import json
import socket
import subprocess
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from bench.synthetic import made_up_result
from benchmarks_site.operations.body_limits import UNCHECKED_MAX_BYTES
from runners.uploads.client import Client, RefusedError
from tests.support import needs
from tests.support.processes import BIN, Site, wait_for
from tests.support.services import postgres_url, prepared_site

GIB = 2**30
SIGN_IN = """
from django.contrib.auth.models import User
from django.test import Client
client = Client()
client.force_login(User.objects.create_user("member"))
print(client.session.session_key)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    with prepared_site(folder, PARETOBOARD_MAX_MODEL_GIB="0.5").started() as site:
        signed_in = site.run("paretoboard", "shell", "--no-imports", "--command", SIGN_IN)
        site.session_key = signed_in.stdout.strip()
        yield site


def offer(site, method, path, size_bytes, who=None):
    """Sends only the headers, and leaves the server to invite the body or refuse it."""
    who = who or f"Authorization: Token {site.staff_token}\r\nCookie: sessionid={site.session_key}"
    connection = socket.create_connection(("127.0.0.1", urlsplit(site.url).port), 60)
    headers = f"Host: localhost\r\n{who}\r\nContent-Length: {size_bytes}\r\nExpect: 100-continue"
    connection.sendall(f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    return connection


def status_of(connection):
    with connection:
        return int(connection.recv(1000).split()[1])


@pytest.mark.parametrize(
    ("method", "path", "size_bytes", "status"),
    [
        ("POST", "/api/v1/models/", GIB // 2 + 1000, 100),
        ("POST", "/model-files/new/?next=/", GIB // 2 + 1000, 100),
        ("PUT", "/api/v1/models/", GIB // 2, 413),
        ("POST", "/api/v1/results/", GIB // 2, 413),
        ("POST", "/admin/login/", GIB // 2, 413),
        ("POST", "/api/v1/imports/", GIB // 8, 100),
        ("POST", "/api/v1/imports/", GIB // 6, 413),
        ("POST", "/import/", GIB // 6, 413),
    ],
)
def test_only_a_model_or_an_import_may_be_large(site, method, path, size_bytes, status):
    assert status_of(offer(site, method, path, size_bytes)) == status


@pytest.mark.parametrize("path", ["/api/v1/models/", "/api/v1/results/", "/import/"])
@pytest.mark.parametrize(
    "who", ["Cookie: csrftoken=a", "Cookie: sessionid=madeup123", "Authorization: Token made.up"]
)
def test_an_outsiders_large_body_is_refused_before_it_is_sent(site, path, who):
    assert status_of(offer(site, "POST", path, UNCHECKED_MAX_BYTES, who)) == 100
    assert status_of(offer(site, "POST", path, UNCHECKED_MAX_BYTES + 1, who)) == 401


def test_a_contributor_may_send_only_results_in_a_large_body(site):
    who = f"Authorization: Token {site.token('outsider', '--contributor')}"
    assert status_of(offer(site, "POST", "/api/v1/results/", 2**21, who)) == 100
    assert status_of(offer(site, "POST", "/api/v1/models/", 2**21, who)) == 403


def test_a_chunked_body_is_taken_only_with_a_valid_token(site):
    def status(token):
        body = iter([b" " * 2**20, json.dumps(made_up_result("chunked", 0, [1, 2])).encode()])
        with closing(HTTPConnection(urlsplit(site.url).netloc, timeout=60)) as connection:
            connection.request("POST", "/api/v1/results/", body, {"Authorization": token})
            return connection.getresponse().status

    assert [status("Token made.up"), status(f"Token {site.staff_token}")] == [401, 201]


def test_clients_that_send_the_whole_body_first_still_learn_why_it_was_refused(site, tmp_path):
    body = bytes(30 * 2**20)
    with pytest.raises(RefusedError, match="401: The token is unknown"):
        Client(site.url, "made.up").post_results(body)
    (tmp_path / "model.onnx").write_bytes(body)
    for expect in ("Expect:", "Expect: 100-continue"):
        command = [needs.program("curl"), "--silent", "--noproxy", "*", "--header", expect]
        command += ["--form", "file=@model.onnx", f"{site.url}/api/v1/models/"]
        reply = subprocess.check_output(command, cwd=tmp_path)
        assert "needs the header" in json.loads(reply)["detail"]


def test_too_large_a_model_is_refused_with_the_limit_before_it_is_sent(site):
    with offer(site, "POST", "/api/v1/models/", GIB) as connection:
        reply = connection.makefile().read()
    assert reply.startswith("HTTP/1.1 413") and "up to 0.5 GiB" in reply


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")
def test_a_body_waits_in_the_data_folder(site):
    def unnamed_files():
        for descriptor in Path(f"/proc/{site.process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                if (target := descriptor.readlink()).name.endswith("(deleted)"):
                    yield target.parent

    with offer(site, "POST", "/api/v1/models/", GIB // 4) as connection:
        connection.sendall(bytes(2**21))
        assert set(wait_for(lambda: list(unnamed_files()), "a buffer")) == {
            site.folder / "home/tmp"
        }


def test_servers_that_start_together_migrate_once_and_keep_their_connections(tmp_path):
    url = postgres_url()
    sites = [Site(tmp_path / name, DATABASE_URL=url) for name in "ab"]
    with ExitStack() as stack, psycopg.connect(url, autocommit=True) as database:
        for site in sites:
            site.folder.mkdir()
        rival = subprocess.Popen(
            [BIN / "paretoboard", "create_token", "lab"],
            env=sites[1].environment,
            stdout=subprocess.DEVNULL,
        )
        site = stack.enter_context(sites[0].started("serve", "--threads", "1"))
        assert rival.wait() == 0
        twice = "SELECT app, name FROM django_migrations GROUP BY 1, 2 HAVING count(*) > 1"
        assert database.execute(twice).fetchall() == []

        def sessions():
            assert site.get("/healthz") == b"ok\n"
            mine = "datname = current_database() AND query LIKE 'SELECT 1 AS%loadedreference%'"
            return database.execute(f"SELECT pid FROM pg_stat_activity WHERE {mine}").fetchall()

        (first,) = sessions()
        assert sessions() == [first]
        database.execute("SELECT pg_terminate_backend(%s, 60000)", first)
        assert len(sessions()) == 1
