"""A snapshot holds the chart that its maker saw, and remembers how it was compared."""

import html
import json
import re
from datetime import timedelta

import pytest
from django.utils import timezone

from benchmarks_site.catalog.models import Hardware, Price
from benchmarks_site.snapshots.content import unpack_chart
from benchmarks_site.snapshots.models import Snapshot
from tests.snapshots.test_snapshots import changes, detail
from tests.support.snapshots import FAST, Lab

pytestmark = pytest.mark.django_db


@pytest.fixture
def lab():
    return Lab().fill()


@pytest.fixture
def cite_link(client, lab):
    page = client.get("/?model=net_1").text
    return html.unescape(re.search(r'href="([^"]*)"[^>]*>Cite this chart', page)[1])


def form_of(reply):
    return {"title": "Mine", "seen": re.search(r'name="seen" value="([^"]*)"', reply.text)[1]}


def add_price(hardware, kind, usd, **fields):
    entry = Hardware.objects.get(name=hardware)
    fields = {"date": timezone.localdate(), "source": "Made up.", **fields}
    return Price.objects.create(hardware=entry, kind=kind, usd=usd, **fields)


def test_what_leaves_the_points_alone_does_not_hold_up_a_citation(client, cite_link, lab):
    lab.upload("Another unpriced box", [4.0])
    add_price("Slow box", "spot", 0.01)
    form = client.get(cite_link)
    assert "have changed" not in form.text
    assert client.post(cite_link, form_of(form)).status_code == 302


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda lab: add_price("Slow box", "rent", 0.5), "Prices or hardware details"),
        (lambda lab: add_price("Unpriced box", "rent", 9), "Prices or hardware details"),
        (lambda lab: lab.upload("Slow box", [3.0]), "Results"),
        (lambda lab: lab.send(f"results/{FAST}/retract", {"reason": "Wrong"}), "Results"),
    ],
)
def test_the_form_says_what_changed_after_the_chart_was_drawn(
    client, cite_link, lab, change, words
):
    change(lab)
    form = client.get(cite_link)
    assert f"{words} have changed since your chart was drawn" in form.text
    assert client.post(cite_link, form_of(form)).status_code == 302


def test_a_change_while_the_form_is_open_stores_nothing_until_it_is_accepted(client, cite_link):
    form = client.get(cite_link)
    add_price("Slow box", "rent", 0.5)
    again = client.post(cite_link, form_of(form))
    assert (again.status_code, Snapshot.objects.count()) == (409, 0)
    assert "since you opened this form" in again.text and 'value="Mine"' in again.text
    assert client.post(cite_link, form_of(again)).status_code == 302
    assert 0.5 in [
        point.price.usd for point in unpack_chart(Snapshot.objects.get().document).points
    ]


@pytest.mark.parametrize("compare", ["current", "all"])
def test_a_snapshot_keeps_its_comparison_and_its_limits(client, lab, compare):
    add_price("Slow box", "own", 10)
    made = lab.cite(compare=compare)
    assert detail(made)["query"]["compare"] == [compare]
    assert f"compare={compare}" in detail(made)["live_url"]
    assert ('tag">cannot win' in client.get(made["url"]).text) == (compare == "current")
    points = json.loads(unpack_chart(Snapshot.objects.get().document).texts["chart.json"])["points"]
    assert ["incomplete_cost"] in [point["limits"] for point in points]

    Hardware.objects.filter(name="Slow box").update(kind="board", rated_power_w=5)
    now_wins = ("limits", "Slow box to own has points that can now win.")
    assert (now_wins in changes(made)) == (compare == "current")


def test_a_snapshot_of_spot_prices_follows_spot_prices(lab):
    add_price("Slow box", "spot", 0.1, date=timezone.localdate() - timedelta(days=1))
    made = lab.cite(pricing="spot")
    assert changes(made) == []
    add_price("Slow box", "spot", 0.2)
    ((kind, text),) = changes(made)
    assert kind == "price" and re.match(r"Renting Slow box was \$0\.10*/h.* now \$0\.20*/h", text)


@pytest.mark.parametrize(("cost", "usd"), [("usd_per_million", 0.8), ("usd_per_hour", 0.2)])
def test_a_snapshot_stores_the_offer_that_its_chart_used(lab, cost, usd):
    add_price("Slow box", "rent", 0.2, provider="Small")
    add_price("Slow box", "rent", 0.8, provider="Large", units=8)
    made = lab.cite(cost=cost, hardware="Slow box")
    assert unpack_chart(Snapshot.objects.get().document).points[0].price.usd == usd
    assert changes(made) == []
