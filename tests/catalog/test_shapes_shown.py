"""Tests how pages show the shapes of a model's inputs and outputs."""

import re

import pytest
from django.utils.html import strip_tags

from tests.support.documents import FROM_OUR_RUNNER, document

pytestmark = pytest.mark.django_db

SHAPE = ";".join(["ids=8", *(f"past.{layer}=6x0x64" for layer in range(13))])


@pytest.fixture
def decoder(post):
    model = {"name": "resnet50", "shape": SHAPE}
    shapes = [[1, 8, 100], *[[1, 6, 8, 64]] * 13, []]
    sent = document(model=model, output_shapes=shapes, **FROM_OUR_RUNNER)
    post(sent)
    return sent


@pytest.mark.parametrize("path", ["/", "/plan/"])
def test_a_title_names_one_input_and_the_rest_are_at_hand(client, decoder, path):
    query = {"model": "resnet50", "shape": SHAPE, "rate": 5, "max_latency_ms": 100}
    page = client.get(path, query).text
    title = strip_tags(re.search(r"<h1>.*?</h1>", page)[0])
    assert title.endswith("at ids=8 and 13 more inputs")
    assert SHAPE.replace(";", ", ") in page


@pytest.mark.parametrize("kind", ["md", "tex"])
def test_an_exported_caption_names_one_input(client, decoder, kind):
    query = {"model": "resnet50", "shape": SHAPE, "format": kind}
    text = client.get("/api/v1/pareto/", query).text
    assert "ids=8 and 13 more inputs" in text and "6x0x64" not in text


def test_a_result_shows_its_output_shapes(client, decoder):
    assert "1x8x100, 1x6x8x64 (13 outputs), scalar" in client.get(f"/results/{decoder['id']}/").text


@pytest.mark.parametrize("shapes", [[[-1]], [[1] * 65], [[1]] * 1001, [["1"]]])
def test_impossible_output_shapes_are_refused(post, shapes):
    assert "output" in post(document(output_shapes=shapes), expect=400)["detail"]
