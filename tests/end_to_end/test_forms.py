"""Sends forms to a real server twice at the same moment, and while the sign-in expires."""

import re
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from threading import Barrier
from urllib.parse import urlencode, urlsplit

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart

from tests.support.processes import Site
from tests.support.services import database_url

SIGN_IN = """
from django.contrib.auth.models import User
from django.test import Client
client = Client()
client.force_login(User.objects.get_or_create(username="ann", is_staff=True)[0])
print(client.cookies["sessionid"].value)
"""
EXPIRE = """
from django.contrib.sessions.models import Session
from django.utils import timezone
Session.objects.update(expire_date=timezone.now())
"""
CSRF_SECRET = "a" * 32


def in_shell(site, code):
    done = site.run("paretoboard", "shell", "--verbosity", "0", "--command", code)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")
    with Site(folder, DATABASE_URL=database_url(request.param)).started() as site:
        site.cookie = f"sessionid={in_shell(site, SIGN_IN)}; csrftoken={CSRF_SECRET}"
        yield site


def begin(site, path, body=None, content_type="application/x-www-form-urlencoded"):
    """Sends a request's headers, and leaves its body to the caller."""
    connection = HTTPConnection(urlsplit(site.url).netloc, timeout=120)
    headers = {"Cookie": site.cookie, "Content-Type": content_type}
    headers["Content-Length"] = len(body or b"")
    connection.request("POST" if body else "GET", path, headers=headers)
    return connection


def finish(connection, body=b""):
    connection.send(body)
    reply = connection.getresponse()
    outcome = reply.status, reply.getheader("Location"), reply.read().decode()
    connection.close()
    return outcome


def filled(site, path, **fields):
    page = finish(begin(site, path))[2]
    return {"csrfmiddlewaretoken": re.search(r'token" value="(\w+)"', page)[1], **fields}


def send_together(site, path, form, count=4):
    body, barrier = urlencode(form).encode(), Barrier(count)

    def send(connection):
        barrier.wait()
        return finish(connection, body)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(send, [begin(site, path, body) for _ in range(count)]))


def test_simultaneous_requests_make_one_sweep_and_one_token(site):
    form = filled(site, "/sweeps/new/", model="resnet18", runtimes="onnxruntime", effort="quick")
    assert set(send_together(site, "/sweeps/new/", form)) == {(302, "/sweeps/1/", "")}
    assert len(site.json("sweeps/")["results"]) == 1

    form = filled(site, "/runners/new/", name="jetson", again="on")
    ((status, _, page),) = set(send_together(site, "/runners/new/", form))
    assert status == 200 and "PARETOBOARD_TOKEN=" in page
    assert finish(begin(site, "/people/"))[2].count('id="token-') == 1


def test_an_upload_is_accepted_when_the_sign_in_expires_while_it_is_on_its_way(site):
    file = SimpleUploadedFile("ours.onnx", bytes(6 * 2**20))
    body = encode_multipart(BOUNDARY, filled(site, "/model-files/new/", name="ours", file=file))
    connection = begin(site, "/model-files/new/", body, MULTIPART_CONTENT)
    connection.send(body[:-100])
    in_shell(site, EXPIRE)
    status, location, _ = finish(connection, body[-100:])
    assert status == 302 and location.startswith("/model-files/")
    assert "ours.onnx" in finish(begin(site, location))[2]
