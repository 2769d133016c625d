import re
from urllib.robotparser import RobotFileParser

import pytest

from tests.support.processes import ROOT

pytestmark = pytest.mark.django_db

LINK_TO_THE_API = re.compile(r"""<a [^>]*href="(?:\{% url 'api:(?!docs)|\{\{ api_url)""")


def test_robots_txt_keeps_crawlers_from_exports_even_on_a_private_site(db, client, settings):
    settings.PRIVATE_SITE = True
    reply, rules = client.get("/robots.txt"), RobotFileParser()
    assert reply["Content-Type"] == "text/plain"
    rules.parse(reply.text.splitlines())
    assert not rules.can_fetch("any", "/api/v1/pareto/?model=resnet50&format=pdf")
    assert all(rules.can_fetch("any", path) for path in ("/", "/hardware/", "/api/v1/docs/"))


def test_every_link_to_an_export_asks_not_to_be_followed():
    templates = (ROOT / "templates").rglob("*.html")
    links = [link for path in templates for link in LINK_TO_THE_API.findall(path.read_text())]
    assert links and [link for link in links if 'rel="nofollow"' not in link] == []
