"""Tests what the runner tells its user about the real site's replies, without a socket."""

import io
import json
from urllib.error import HTTPError

import msgspec
import pytest

from benchmarks_site.fleet.tokens import issue_token
from benchmarks_site.results import contributions
from benchmarks_site.results.models import Contribution
from runners import cli
from runners.benchmark.interpreters import Installation, Interpreters
from runners.protocol.result import ResultDocument
from runners.uploads.spool import Spool
from tests.support.documents import document

pytestmark = pytest.mark.django_db

URL = "http://testserver"


@pytest.fixture
def runner(client, monkeypatch, tmp_path, capsys):
    """Spools these documents, runs a command, and returns all that it printed."""

    def answer(_opener, request, timeout):
        path, headers = request.full_url.removeprefix(URL), dict(request.header_items())
        reply = client.generic(request.get_method(), path, request.data or b"", headers=headers)
        if reply.status_code >= 300:
            raise HTTPError(path, reply.status_code, "", reply.headers, io.BytesIO(reply.content))
        return io.BytesIO(reply.content)

    monkeypatch.setattr("urllib.request.OpenerDirector.open", answer)
    monkeypatch.setattr(Interpreters, "installation", lambda *_: Installation("1", ["cpu"]))
    monkeypatch.setenv("PARETOBOARD_RUNNER_HOME", str(tmp_path))
    monkeypatch.setenv("PARETOBOARD_URL", URL)

    def call(*arguments, spooled=()):
        for sent in spooled:
            Spool(tmp_path / "spool", URL).add(msgspec.convert(sent, ResultDocument))
        cli.main(list(map(str, arguments)))
        return "".join(capsys.readouterr())

    return call


def test_it_says_whether_each_model_is_private_and_how_to_publish(runner, monkeypatch, tmp_path):
    monkeypatch.setenv("PARETOBOARD_TOKEN", issue_token("lab")[1])
    said = runner("upload", spooled=[document(model="ours"), document(model="ours"), document()])
    assert said.count("ours is private") == 1 and f"Publish at {URL}/models/ours/" in said
    assert "resnet50 is public" in said

    (file := tmp_path / "a.json").write_text(
        json.dumps([document(model=n) for n in ("ours", "new")])
    )
    said = runner("upload", file, "--public")
    assert "new is public" in said and "ours is private" in said and "changed nothing" in said


@pytest.mark.parametrize("is_site_private", [False, True])
def test_a_contributor_hears_of_each_decision_once(runner, monkeypatch, settings, is_site_private):
    settings.PRIVATE_SITE = is_site_private
    monkeypatch.setenv("PARETOBOARD_TOKEN", issue_token("outsider", needs_approval=True)[1])
    good, bad = document(model="theirs"), document()
    said = runner("upload", spooled=[good, bad])
    assert "Uploaded" not in said and "2 results awaiting review" in said
    assert f"{URL}/contributions/" in said

    good_pk, bad_pk = Contribution.objects.order_by("pk").values_list("pk", flat=True)
    contributions.approve(good_pk, "staff")
    contributions.reject([bad_pk], "staff", "Too\x1bnoisy")
    said = runner("doctor")
    assert "answers, and accepts the token" in said
    assert f"approved {good['id']} (theirs on NVIDIA T4). It is private." in said
    assert f"rejected {bad['id']} (resnet50 on NVIDIA T4): Too noisy" in said
    assert "staff" not in runner("upload")

    contributions.undo_rejections([bad_pk])
    assert "took back their rejection" in runner("upload")
