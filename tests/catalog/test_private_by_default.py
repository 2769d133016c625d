"""A model name that is new to the site is private, however it arrives, until it is published."""

from contextlib import nullcontext
from io import StringIO

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.test import Client

from benchmarks_site.catalog.lookup import find_entry, register_model
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.catalog.shipped import is_shipped_model
from benchmarks_site.operations.management.commands import demo
from tests.formats import graphs
from tests.support import callers, lab
from tests.support.callers import contributor, send, signed_in, text_of, with_token
from tests.support.documents import document
from tests.support.histories import run_history_checks, timed

pytestmark = pytest.mark.django_db

PRIVATE_TAG = '<span class="tag">private</span>'


def table(name):
    return f"model,hardware,latency_mean_ms\n{name},T4,4\n"


def model_bytes():
    return graphs.tiny_cnn().SerializeToString()


@pytest.fixture
def ways(post, command, staff, settings, tmp_path):
    """Provides a function for each way in which a model's name can reach the site.

    Each function takes the name, and whether to ask for it to be published.
    """
    settings.FILE_UPLOAD_TEMP_DIR = tmp_path

    def ticked(public):
        return {"public": "on"} if public else {}

    def import_by_api(name, public):
        url = "/api/v1/imports/" + "?public=true" * public
        assert with_token("lab").post(url, table(name), "text/csv").status_code == 201

    def import_by_page(name, public):
        member = signed_in()
        preview = member.post("/import/", {"text": table(name)}).url
        stored = member.post(preview, {"confirm": "", **ticked(public)}, follow=True)
        assert "Imported" in stored.text
        assert (PRIVATE_TAG in stored.text) == find_entry(Model, name).is_private

    def file_by_page(name, public):
        form = {"name": name, "file": SimpleUploadedFile("a.onnx", model_bytes()), **ticked(public)}
        assert signed_in().post("/model-files/new/", form).status_code == 302

    def contribute(name, public):
        sent = document(model=name)
        send(contributor(), "results", sent, public="true")
        held = callers.staff().get("/review/").context["previews"][-1].contribution
        decision = "publish" if public else "approve"
        callers.staff().post("/review/", {"chosen": held.pk, "decision": decision})

    return {
        "upload": lambda name, public: post(document(model=name), public=public),
        "import command": lambda name, public: command(
            "import_results", table(name), public=public
        ),
        "import API": import_by_api,
        "import page": import_by_page,
        "file API": lambda name, public: staff.upload(
            model_bytes(), name, private="false" * public
        ),
        "file page": file_by_page,
        "contribution": contribute,
    }


@pytest.mark.parametrize(
    "way",
    [
        *("upload", "import command", "import API", "import page"),
        *("file API", "file page", "contribution"),
    ],
)
def test_asking_to_publish_decides_only_for_a_new_name(ways, way):
    register_model("known-private", private=True)
    asked = {"fresh": False, "fresh-public": True, "Known Private": True, "ResNet-50": False}
    for name, public in asked.items():
        ways[way](name, public)
    assert [find_entry(Model, name).is_private for name in asked] == [True, False, True, False]


def test_all_that_ships_is_public():
    assert not Model.objects.filter(is_private=True).exists()
    assert not Hardware.objects.filter(is_private=True).exists()
    assert all(is_shipped_model(model.name) for model in Model.objects.all())


def test_the_admins_form_starts_private(admin_client):
    form = admin_client.get("/admin/catalog/model/add/").context["adminform"].form
    assert form["is_private"].value() is True


def test_an_upload_is_told_who_can_see_each_model(post):
    reply = post([document(model=name) for name in ("ours", "Ours", "rn18")], public=False)
    assert reply["models"] == [
        {"name": "ours", "private": True, "path": "/models/ours/"},
        {"name": "resnet18", "private": False, "path": "/models/resnet18/"},
    ]


def test_an_unclear_wish_to_publish_publishes_nothing():
    lab = with_token("lab")
    assert send(lab, "results", document(model="ours"), public="maybe").status_code == 400
    assert send(lab, "results", document(model="ours"), public="").status_code == 201
    assert find_entry(Model, "ours").is_private


def test_pages_mark_a_private_model_and_staff_publish_it_with_one_click(post, client):
    sent = [timed(2, 10, model="ours"), timed(1, 20, "1.32", model="ours")]
    post(sent, public=False)
    run_history_checks()
    result = f"/results/{sent[0]['id']}/"
    own_pages = [result, f"{result}layers/", f"{result}history/", "/models/ours/"]
    own_pages += ["/?model=ours", "/plan/?model=ours&rate=1"]
    lists = ["/results/?model=ours", "/models/", "/changes/", "/changes/histories/"]
    lists += [f"/compare/?a={sent[0]['id']}&b={sent[1]['id']}"]
    member, staff = signed_in(), callers.staff()
    for path in own_pages + lists:
        page = member.get(path).text
        assert PRIVATE_TAG in page and "/publish/" not in page, path
    assert all("/models/ours/publish/" in staff.get(path).text for path in own_pages)
    assert f'href="/sign-in/?next={result}">sign in' in client.get(result).text

    reply = staff.post("/models/ours/publish/", headers={"Referer": f"http://testserver{result}"})
    assert reply.url == result and client.get(result).status_code == 200
    assert not any(PRIVATE_TAG in member.get(path).text for path in own_pages + lists)
    staff.post("/models/ours/make-private/")
    assert client.get(result).status_code == 404


def test_a_shipped_model_cannot_be_made_private():
    page = callers.staff().post("/models/resnet50/make-private/", follow=True).text
    assert "stays public" in page and not find_entry(Model, "resnet50").is_private


def test_new_hardware_that_an_agent_announces_is_unknown_to_outsiders(client):
    lab.Agent(client, "bench").announce(lab.CPU | {"hardware_name": "hushchip"})
    for path in ("/runners/", "/api/v1/runners/", "/hardware/"):
        assert "hushchip" not in Client().get(path).text
    assert "hushchip" in signed_in().get("/runners/").text


def test_hardware_that_only_private_results_name_is_unknown_to_outsiders(post):
    lists = ["/", "/results/", "/api/v1/results/", "/api/v1/pareto/", "/api/v1/prices/"]
    paths = [f"{path}?hardware={name}" for path in lists for name in ("hushchip", "hushchap")]
    paths += ["/", "/hardware/", "/hardware/?q=hush", "/hardware/hushchip/", "/models/resnet18/"]
    paths += ["/api/v1/fit/?model=resnet18&target=hushchip", "/results/?q=hushchip"]

    def replies():
        return {path: text_of(Client().get(path)) for path in paths}

    before = replies()
    post(document(model="ours", hardware="hushchip"), public=False)
    Hardware.objects.filter(name="hushchip").update(memory_gb=8)
    price = {"kind": "rent", "usd": 1, "date": "2025-01-01", "source": "a quote"}
    boss = with_token("boss", is_staff=True)
    assert send(boss, "prices", {"hardware": "hushchip", **price}).status_code == 201
    assert replies() == before
    assert PRIVATE_TAG in signed_in().get("/hardware/hushchip/").text
    assert boss.get("/api/v1/pareto/?model=ours&hardware=hushchip").json()["points"]

    callers.staff().post("/models/ours/publish/")
    assert Client().get("/hardware/hushchip/").status_code == 200


def test_the_demo_opens_a_browser_that_can_see_private_models(monkeypatch, post, client):
    opened = []
    monkeypatch.setattr(demo, "listen", lambda host, port: None)
    monkeypatch.setattr(demo, "serving", lambda listener: nullcontext(("", lambda: None)))
    monkeypatch.setattr(demo, "measure_this_machine", lambda url: True)
    monkeypatch.setattr(demo.webbrowser, "open", opened.append)
    monkeypatch.setenv("DISPLAY", ":0")
    call_command("demo", stdout=(printed := StringIO()))
    post(sent := document(model="ours"), public=False)

    assert opened[0] in printed.getvalue()
    client.get(opened[0])
    assert client.get(f"/results/{sent['id']}/").status_code == 200
