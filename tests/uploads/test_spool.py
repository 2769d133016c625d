"""A spooled result goes only to the site that it was made for, unless the user moves it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest

from runners import cli
from runners.agent.loop import Outbox
from runners.agent.site import SiteApi
from runners.protocol.result import ResultDocument
from runners.uploads.client import Client
from runners.uploads.spool import NO_SITE, Spool
from tests.formats import graphs
from tests.support.documents import document

ELSEWHERE = "https://a.example"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Answers as the released site does, which knows nothing of `public`, and notes each upload."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.received.append((sent["model"]["name"], self.path.endswith("?public=true")))
            self.send_response(201)
            self.end_headers()
            self.wfile.write(
                json.dumps({"results": [{"id": sent["id"], "created": True}]}).encode()
            )

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.spool_root = tmp_path / "home/spool"
        monkeypatch.setenv("PARETOBOARD_RUNNER_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("PARETOBOARD_URL", server.url)
        monkeypatch.setenv("PARETOBOARD_TOKEN", "secret")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def add(root, url, name, public=False):
    Spool(root, url).add(msgspec.convert(document(model=name), ResultDocument), public)


@pytest.fixture
def strays(site):
    """Spools a result for another site, one with no site, and one as the release wrote it."""
    add(site.spool_root, ELSEWHERE, "for-another", public=True)
    add(site.spool_root, NO_SITE, "for-none", public=True)
    released = document(model="released")
    (site.spool_root / f"000001-{released['id']}.json").write_text(json.dumps(released))


def test_run_sends_only_this_sites_results_and_says_how_to_send_the_others(site, strays, run):
    add(site.spool_root, site.url, "earlier")
    code, _, output = run(graphs.tiny_cnn(), "--public")
    assert (code, site.received) == (0, [("earlier", False), ("tiny", True)])
    assert "earlier version" in output.err
    for source in (ELSEWHERE, "none", "unknown"):
        assert f"paretoboard-runner upload --from {source}\n" in output.err


def test_an_agent_neither_sends_the_others_nor_waits_for_them(site, strays, capsys):
    outbox = Outbox(site.spool_root, SiteApi(Client(site.url, "secret")))
    assert not outbox.has_results and "--from unknown" in capsys.readouterr().err
    outbox.add(msgspec.convert(document(model="job"), ResultDocument))
    assert len(Spool(site.spool_root, site.url).waiting()) == 1
    outbox.send_results()
    assert site.received == [("job", False)]


def test_upload_moves_results_only_when_told_and_drops_another_sites_wish(site, strays):
    assert (cli.main(["upload"]), site.received) == (0, [("for-none", True)])
    assert (cli.main(["upload"]), len(site.received)) == (1, 1)
    assert cli.main(["upload", "--from", "HTTPS://A.example:443/"]) == 0
    assert cli.main(["upload", "--from", "unknown", "--public"]) == 0
    assert site.received[1:] == [("for-another", False), ("released", True)]
    assert cli.main(["upload"]) == 0 and not list(site.spool_root.rglob("*.json"))


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("http://localhost:8000/", "http://127.0.0.1:8000", True),
        ("http://[::1]:8000", " http://LOCALHOST:8000 ", True),
        ("https://Lab.example.:443/board/", "https://lab.example/board", True),
        ("http://[fd00::1]:80", "http://[FD00::1]", True),
        ("http://127.0.0.1:8000", "http://127.0.0.1:8001", False),
        ("https://lab.example", "http://lab.example", False),
        ("https://lab.example/a", "https://lab.example/b", False),
    ],
)
def test_spellings_of_one_address_share_a_spool(tmp_path, first, second, is_same):
    add(tmp_path, first, "ours")
    spool = Spool(tmp_path, second)
    assert (len(spool.waiting()), len(spool.others())) == ((1, 0) if is_same else (0, 1))
