"""Tests searching and paging the lists of models, hardware and results, and the model picker."""

import re

import pytest
from django.test import Client

from benchmarks_site.catalog.lookup import (
    add_aliases,
    find_or_add_entries,
    find_or_add_entry,
    register_model,
)
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.catalog.views.entries import PAGE_ROWS, SUGGESTION_COUNT
from benchmarks_site.results import newest_first
from tests.support.callers import signed_in, text_of
from tests.support.documents import document

pytestmark = pytest.mark.django_db


def listed(path, client=None, **query):
    """Returns the text of the link that starts each row."""
    reply = (client or Client()).get(path, query)
    assert reply.status_code == 200
    return re.findall(r'<th scope="row"><a href="[^"]*">([^<]*)', text_of(reply))


def suggested(text, client=None):
    return (client or Client()).get("/models/", {"q": text, "format": "json"}).json()


@pytest.mark.parametrize(
    "typed",
    ["QUOKKA_NET_v2_100", "quokka net v2100", "100 quokka", "Q-Net", "über walker", " okka "],
)
def test_a_model_is_found_as_people_type_it(typed):
    model = find_or_add_entry(Model, "quokka_net_v2_100", private=False)
    add_aliases(model, ["qnet"])
    Model.objects.filter(pk=model.pk).update(title="ÜberWalker")
    assert listed("/models/", q=typed) == ["ÜberWalker"]


def test_the_closest_match_comes_first_and_then_the_most_measured(post):
    find_or_add_entries(Model, ["a_quokka_7", "quokka_b_7", "quokka7a", "quokka7"], private=False)
    post(document(model="quokka7b"))
    order = ["quokka7", "quokka7b", "quokka7a", "a_quokka_7", "quokka_b_7"]
    assert listed("/models/", q="Quokka 7") == order
    found = suggested("Quokka 7")["models"]
    assert [model["name"] for model in found] == order
    assert [model["is_exact"] for model in found] == [True, False, False, False, False]


@pytest.mark.parametrize(("kind", "path"), [(Model, "/models/"), (Hardware, "/hardware/")])
def test_pages_hold_every_match_once_and_keep_the_search(client, kind, path):
    names = [f"quokka {number:03}" for number in range(PAGE_ROWS + 5)]
    find_or_add_entries(kind, names, private=False)
    assert listed(path, q="quokka") == names[:PAGE_ROWS]
    assert listed(path, q="quokka", page=2) == names[PAGE_ROWS:]
    assert 'href="?q=quokka&amp;page=2"' in text_of(client.get(path, {"q": "quokka"}))
    assert listed(path, q="qu%a") == []


def test_no_picker_lists_every_model(client):
    find_or_add_entries(Model, [f"quokka {number:03}" for number in range(200)], private=False)
    for path in ("/results/", "/changes/", "/changes/histories/"):
        assert 0 < text_of(client.get(path)).count("<option") < 50
    found = suggested("quokka")
    assert (len(found["models"]), found["count"]) == (SUGGESTION_COUNT, 200)


def test_hardware_with_many_models_has_a_picker_of_those_timed_on_it(client, post):
    post([document(model=f"quokka_{number}", hardware="Zeta Z4") for number in range(9)])
    post(document(model="quokka_elsewhere"))
    page = text_of(client.get("/hardware/zeta-z4/?model=Quokka 7"))
    assert "Batch scaling of quokka_7" in page and "quokka_elsewhere" not in page
    assert 'href="?model=' not in page
    url = re.search(r'<model-picker data-url="([^"]*)"', page)[1]
    assert client.get(f"{url}&format=json&q=quokka").json()["count"] == 9


@pytest.mark.parametrize("tried_in_order", [1, 1000])
def test_results_are_found_by_model_hardware_and_software(post, get, monkeypatch, tried_in_order):
    monkeypatch.setattr(newest_first, "_SCANNED_RESULTS", tried_in_order)
    post(document(model="quokka50", hardware="Zeta Z4", precision="fp16"))
    post(document(model="quokka50d", hardware="Zeta Z40"))
    post(document(model="quokka18", hardware="Zeta 5090"))

    def models(text):
        return [row["model"] for row in get("results", q=text)["results"]]

    assert models("QUOKKA") == ["quokka18", "quokka50d", "quokka50"]
    assert models("quokka 5") == ["quokka50d", "quokka50"]
    assert models("quokka 50") == models("zeta z4") == models("fp16 quokka") == ["quokka50"]
    assert models("z40 quokka ORT") == models("z40 quokka onnx runtime") == ["quokka50d"]
    assert models("quokka tensorrt") == []
    assert listed("/results/", q="zeta", model="quokka18") == ["Zeta 5090"]


def test_the_results_form_keeps_the_filters_that_it_has_no_control_for(client):
    page = text_of(client.get("/results/?model=resnet50,resnet18&batch=1&q=t4&page_size=1"))
    hidden = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page)
    assert hidden == [("model", "resnet50"), ("model", "resnet18"), ("batch", "1")]
    assert re.search(r'href="/api/v1/results/\?[^"]*q=t4[^"]*format=csv"', page)


def test_a_search_tells_a_visitor_nothing_of_a_private_model(post):
    register_model("quokka-secret", private=True)
    post(document(model="quokka-secret", hardware="Zeta Z4"))
    post(document(model="quokka-secret-2", hardware="Zeta Z40"))
    assert suggested("quokka secret")["count"] == 1
    assert listed("/models/", q="quokka secret") == ["quokka-secret-2"]
    # Taking the private name for a whole name would hide the public model, and so give it away.
    assert listed("/results/", q="quokka secret") == ["Zeta Z40"]
    assert suggested("quokka secret", signed_in())["count"] == 2
    assert listed("/results/", signed_in(), q="quokka secret") == ["Zeta Z4"]


@pytest.mark.parametrize("path", ["/models/", "/hardware/", "/results/"])
@pytest.mark.parametrize(
    ("text", "message"),
    [("x" * 201, "at most 200 characters"), ("x " * 21, "at most 20 words"), ("a\0", "Null")],
)
def test_a_text_that_is_no_search_is_refused(client, path, text, message):
    reply = client.get(path, {"q": text})
    assert (reply.status_code, message in text_of(reply)) == (400, True)
