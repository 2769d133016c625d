"""Tests what the spool does when something other than the site answers."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest

from runners.errors import RunnerError
from runners.protocol.result import ResultDocument
from runners.uploads.client import Client
from runners.uploads.spool import Spool
from tests.support.documents import document


@pytest.mark.parametrize(
    ("status", "words"),
    [(200, "not as a Paretoboard site"), (302, "redirects to /login"), (400, "400"), (503, "503")],
)
def test_a_proxys_answer_is_no_receipt(tmp_path, status, words):
    paths = []

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(status)
            if status == 302:
                self.send_header("Location", "/login")
            self.end_headers()
            self.wfile.write(b"<html>Please sign in</html>")

        do_GET = do_POST

    spool = Spool(tmp_path)
    spool.add(msgspec.convert(document(), ResultDocument))
    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            delivery = spool.deliver(Client(f"http://127.0.0.1:{server.server_port}", "secret"))
        finally:
            server.shutdown()
    assert words in str(delivery.error)
    assert (len(spool.waiting()), paths) == (1, ["/api/v1/results/"])


@pytest.mark.parametrize(
    ("url", "token", "variable"),
    [
        ("localhost:8000", "secret", "URL"),
        ("http://127.0.0.1:port", "secret", "URL"),
        ("http://127.0.0.1", "", "TOKEN"),
        ("http://127.0.0.1", "two\nlines", "TOKEN"),
    ],
)
def test_a_bad_setting_is_named(url, token, variable):
    with pytest.raises(RunnerError, match=f"PARETOBOARD_{variable}"):
        Client(url, token)
