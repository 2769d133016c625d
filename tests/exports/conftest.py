"""These need a database but not each kind, so they are apart from the site's tests."""

import subprocess

import pytest

from tests import needs
from tests.documents import document
from tests.site.conftest import django_db_setup, post  # noqa: F401
from tests.site.test_pareto import price


@pytest.fixture
def export(client, db):
    def fetch(format, route="pareto", expect=200, **query):
        response = client.get(f"/api/v1/{route}/", {"format": format, **query})
        content = b"".join(response)
        assert response.status_code == expect, content
        return content if format in ("pdf", "png") and expect == 200 else content.decode()

    return fetch


@pytest.fixture
def add(post, db):  # noqa: F811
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
