"""Provides fixtures that add results, export them, and read the PDFs."""

import subprocess

import pytest

from tests.charts.test_chart import price
from tests.support import needs
from tests.support.documents import document


@pytest.fixture
def export(client, db):
    def fetch(format, route="pareto", expect=200, **query):
        response = client.get(f"/api/v1/{route}/", {"format": format, **query})
        content = b"".join(response)
        assert response.status_code == expect, content
        return content if format in ("pdf", "png") and expect == 200 else content.decode()

    return fetch


@pytest.fixture
def add(post, db):
    """Adds a result of the model `toy`, on hardware that is rented at `usd` an hour."""

    def add_result(hardware="A", usd=0.36, **fields):
        price(hardware, "rent", usd)
        post(document(**{"model": "toy", "hardware": hardware, **fields}))

    return add_result


@pytest.fixture
def poppler():
    """Runs one of Poppler's tools on a PDF, and returns what it prints."""

    def call(tool, pdf, *options):
        command = [needs.program(tool), *options, "-", *["-"] * (tool == "pdftotext")]
        return subprocess.run(command, input=pdf, capture_output=True, check=True).stdout.decode()

    return call
