"""The links at the top of a page keep what the page has selected."""

import html
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from django.contrib.auth.models import User

from tests.support.callers import signed_in, text_of

pytestmark = pytest.mark.django_db

SELECTION = {
    "model": ["resnet18"],
    "shape": ["3x224x224"],
    "pricing": ["own"],
    "hardware": ["T4", "NVIDIA L4"],
    "precision": ["fp16"],
    "years": ["5"],
    "usd_per_kwh": ["0.3"],
}


def link(reply, title):
    return html.unescape(re.search(rf'href="([^"]*)"[^>]*>{title}</a>', text_of(reply))[1])


def query_of(address):
    return parse_qs(urlsplit(address).query, keep_blank_values=True)


def test_the_chart_and_the_plan_pass_their_selection_to_each_other(client):
    only_the_charts = {"latency": "p50", "cost": "usd_per_hour", "utilization": 0.5, "sort": "cost"}
    to_plan = link(client.get("/", SELECTION | only_the_charts), "Plan")
    assert query_of(to_plan) == SELECTION
    plan = client.get(f"{to_plan}&rate=5&max_latency_ms=30&latency=p90&spares=1&min_top1=")
    assert plan.status_code == 200
    assert query_of(link(plan, "Chart")) == SELECTION
    assert link(client.get("/results/?model=resnet18,resnet50"), "Plan") == "/plan/"


@pytest.mark.parametrize(
    "address",
    ["/?model=resnet18&batch=1&batch=8", "/results/?q=a%26b+c", "/?model=unknown", "/import/?a=1"],
)
def test_signing_in_returns_to_the_page_with_its_whole_query(client, address):
    User.objects.create_user("ada", password="a long test password")
    form = text_of(client.get(link(client.get(address), "Sign in")))
    next_page = html.unescape(re.search(r'name="next" value="([^"]*)"', form)[1])
    sent = {"username": "ada", "password": "a long test password", "next": next_page}
    assert client.post("/sign-in/", sent).url == address


def test_signing_in_with_another_account_returns_to_the_refused_page():
    refused = signed_in().get("/review/?page=2")
    assert query_of(link(refused, "Sign in with another account")) == {"next": ["/review/?page=2"]}


@pytest.mark.parametrize(
    ("referrer", "expected"),
    [
        ("http://testserver/sweeps/new/?model=resnet18", "/sweeps/new/?model=resnet18"),
        ("http://elsewhere.example/page/", "/"),
        ("", "/"),
    ],
)
def test_a_form_sent_after_the_session_ended_returns_to_its_page(client, referrer, expected):
    reply = client.post("/sweeps/new/", headers={"Referer": referrer})
    assert query_of(reply.url) == {"next": [expected]}
