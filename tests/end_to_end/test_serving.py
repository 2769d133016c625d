import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.processes import BIN, Site, wait_for
from tests.services import postgres_url, prepared_site

GIB = 2**30


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serving")
    with prepared_site(folder, PARETOBOARD_MAX_MODEL_GIB="0.5").started() as site:
        yield site


def offer(site, method, path, size_bytes, who="Authorization: Token unchecked"):
    """Sends only the headers, and leaves the server to invite the body or refuse it."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(site.url).port), 60)
    headers = f"Host: localhost\r\n{who}\r\nContent-Length: {size_bytes}\r\nExpect: 100-continue"
    connection.sendall(f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    return connection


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
    with offer(site, method, path, size_bytes) as connection:
        assert int(connection.recv(1000).split()[1]) == status


@pytest.mark.parametrize("path", ["/api/v1/models/", "/api/v1/results/", "/import/"])
def test_a_strangers_large_body_is_refused_before_it_is_sent(site, path):
    def reply(who, size_bytes):
        with offer(site, "POST", path, size_bytes, who) as connection:
            return connection.recv(1000).decode()

    assert reply("Cookie: csrftoken=a", 4 * 2**20).startswith("HTTP/1.1 100")
    assert reply("Cookie: csrftoken=a", 4 * 2**20 + 1).startswith("HTTP/1.1 401")
    assert reply("Cookie: csrftoken=a; sessionid=b", 4 * 2**20 + 1).startswith("HTTP/1.1 100")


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
