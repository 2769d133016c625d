"""Staff add, correct and withdraw prices. All the figures are made up."""

import html
import re
from dataclasses import replace
from datetime import timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

from benchmarks_site.catalog.lookup import find_entry
from benchmarks_site.catalog.models import Hardware, Price
from benchmarks_site.fleet.models import Device, DevicePrice
from benchmarks_site.imports.shipped import load_catalog
from benchmarks_site.operations.management.commands.demo import price_this_machine
from benchmarks_site.results.merge import merge_hardware
from runners.devices.cpu import detect_cpu
from tests.support.callers import send, signed_in, staff, with_token
from tests.support.documents import FROM_OUR_RUNNER, document

pytestmark = pytest.mark.django_db

CPU = replace(detect_cpu(), hardware_name="box", fingerprint="abc", vcpus=2, is_arm=False)
ADD = "/hardware/box/price/"


def days_ago(days):
    return str(timezone.localdate() - timedelta(days=days))


def price(usd, **fields):
    usual = {"kind": "own", "units": 1, "date": days_ago(0), "source": "A quote", "provider": "Ada"}
    return {**usual, "usd": usd, **fields}


def table(*prices):
    rows = [["hardware", *prices[0]], *(["box", *map(str, row.values())] for row in prices)]
    return "".join(",".join(row) + "\n" for row in rows)


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def link(name, text="", path="/hardware/box/"):
    """Returns the address of the Correct or Withdraw link in the row that has this text."""
    rows = re.findall(r'<li class="offer.*?</li>', staff().get(path).text, re.DOTALL)
    row = next(row for row in rows if text in row)
    return html.unescape(re.search(rf'href="([^"]+)"[^>]*>{name}<', row)[1])


@pytest.fixture(autouse=True)
def _box(post):
    post(document(model="m", hardware="box", **FROM_OUR_RUNNER), owner="demo")


@pytest.fixture
def charted(get):
    """Returns the price that the chart uses for the box, which needs no host."""

    def usd(kind="own"):
        cost = "purchase_usd" if kind == "own" else "usd_per_hour"
        points = get("pareto", model="m", pricing=kind, cost=cost)["points"]
        return points[0]["cost"] if points else None

    return usd


@pytest.fixture
def api():
    return with_token("boss", is_staff=True)


@pytest.fixture
def add(api):
    def add_by_api(usd, **fields):
        reply = send(api, "prices", {"hardware": "box", **price(usd, **fields)})
        assert reply.status_code in (200, 201), reply.text
        return reply.json()

    return add_by_api


@pytest.fixture(params=["page", "api", "import", "admin"])
def enter(request, api, command):
    """Enters a price by one of the ways in, and returns all that the site says."""

    def by_import(fields):
        try:
            return "".join(command("import_prices", table(fields)))
        except CommandError as error:
            return str(error)

    def by_admin(fields):
        fields = {"hardware": find_entry(Hardware, "box").pk, **fields}
        client = request.getfixturevalue("admin_client")
        return words(client.post("/admin/catalog/price/add/", fields, follow=True))

    return {
        "page": lambda fields: words(staff().post(ADD, fields, follow=True)),
        "api": lambda fields: send(api, "prices", {"hardware": "box", **fields}).text,
        "import": by_import,
        "admin": by_admin,
    }[request.param]


def stored():
    return list(Price.objects.filter(shipped=False).values_list("usd", flat=True))


def test_a_price_changed_and_changed_back_ends_where_it_began(enter, charted):
    for usd in (500, 5000, 500):
        enter(price(usd))
        enter(price(usd))
        assert charted() == usd
    assert stored() == [500, 5000, 500]


@pytest.mark.parametrize("date", ["0026-03-01", "1926-03-01", "2999-03-01"])
def test_an_implausible_date_is_refused(enter, date):
    assert re.search(f"{date} is (too long ago|in the future)", enter(price(500, date=date)))
    assert stored() == []


def test_a_higher_price_under_another_name_never_loses_in_silence(enter):
    enter(price(500))
    said = enter(price(5000, provider=""))
    assert re.search(r"price in use (for box )?is \$500|Is this a new price for one of", said)


def test_a_price_dated_before_the_offers_latest_never_loses_in_silence(enter):
    enter(price(500))
    said = enter(price(400, date=days_ago(9)))
    assert re.search(r"price in use (for box )?is \$500|has a later price", said)


def test_a_real_price_for_the_hardware_beats_the_demos_assumed_one(enter, charted):
    price_this_machine(CPU, None)
    assert charted("rent") < 1
    enter(price(3, kind="rent"))
    assert charted("rent") == price_this_machine(CPU, None).usd == 3


def test_a_price_that_a_devices_own_overrides_never_loses_in_silence(enter):
    price_this_machine(CPU, 5)
    assert "has its own" in enter(price(3, kind="rent"))


def test_spot_prices_are_taken_and_kept_apart(enter, charted):
    enter(price(2, kind="rent"))
    enter(price(0.5, kind="spot"))
    assert sorted(Price.objects.filter(shipped=False).values_list("kind", "usd")) == [
        ("rent", 2),
        ("spot", 0.5),
    ]
    assert charted("rent") == 2


def test_a_file_that_changes_a_price_back_does_so_once(command, charted):
    text = table(price(500), price(5000), price(500))
    command("import_prices", text)
    assert "0 added" in command("import_prices", text)[0]
    assert (charted(), stored()) == (500, [500, 5000, 500])


def test_two_files_that_disagree_add_nothing_when_imported_again(command, tmp_path, charted):
    (tmp_path / "z.csv").write_text(table(price(600)))
    for _ in range(2):
        command("import_results", table(price(500)), tmp_path / "z.csv")
        assert (charted(), stored()) == (600, [500, 600])


def test_importing_again_does_not_bring_back_a_withdrawn_price_and_says_so(command, charted):
    command("import_prices", table(price(500)))
    staff().post(link("Withdraw"), {"reason": "Sold out"})
    assert "was withdrawn" in "".join(command("import_prices", table(price(500))))
    assert charted() is None


def test_the_form_asks_whether_a_price_replaces_an_offers_or_stands_beside_it(add):
    first = add(500, units=2)["id"]
    client, raised = staff(), price(5000, provider="")
    assert "Is this a new price for one of" in words(client.post(ADD, raised))
    for _ in range(2):
        said = words(client.post(ADD, raised | {"offer": first}, follow=True))
    assert "The price in use is $5,000 for 2" in said
    assert stored() == [500, 5000]

    clash = price(7000, units=2, offer="another")
    assert "has this name already" in words(client.post(ADD, clash))
    said = words(client.post(ADD, clash | {"provider": "Grace"}, follow=True))
    assert "is not used" in said and "The price in use is $5,000 for 2" in said


def test_a_correction_withdraws_the_wrong_price_and_can_be_corrected_back(add, charted):
    add(500)
    for usd in (5000, 500):
        address = link("Correct")
        for _ in range(2):
            assert staff().post(address, price(usd)).status_code == 302
        assert charted() == usd
    history = Price.objects.filter(shipped=False).values_list("usd", "withdrawn_reason")
    assert list(history) == [(500, "Corrected to $5,000."), (5000, "Corrected to $500."), (500, "")]


def test_a_price_from_the_year_26_that_was_stored_earlier_can_be_corrected(charted):
    find_entry(Hardware, "box").prices.create(**price(500, date="0026-03-01"))
    assert 'value="0026-03-01"' in staff().get(link("Correct")).text
    staff().post(link("Correct"), price(500))
    assert [row.date.year > 2000 for row in Price.objects.filter(usd=500, shipped=False)] == [0, 1]


def test_a_corrected_shipped_price_stays_corrected_through_an_upgrade():
    shipped = Price.objects.filter(hardware__name="NVIDIA T4", kind="rent").latest("date")
    # This makes the upgrade bring the same price with other wording.
    Price.objects.filter(pk=shipped.pk).update(note="An earlier wording.")
    names = ("kind", "date", "provider", "instance", "region")
    fields = {name: getattr(shipped, name) for name in names} | {"units": 1}
    staff().post(f"/prices/hardware-{shipped.pk}/correct/", price(0.01, **fields))
    load_catalog()
    assert "In use $0.01/h" in words(staff().get("/hardware/nvidia-t4/"))
    reworded = Price.objects.latest("pk")
    assert (reworded.usd, reworded.withdrawn_reason) == (shipped.usd, "Corrected to $0.01/h.")


@pytest.mark.parametrize(("extent", "left"), [("offer", None), ("price", 400)])
def test_withdrawing_ends_the_offer_or_goes_back_to_its_earlier_price(add, charted, extent, left):
    add(400, date=days_ago(9))
    add(500)
    address = link("Withdraw")
    assert staff().post(address, {"reason": " ", "extent": extent}).status_code == 200
    for reason in ("Sold out", "Again"):
        assert staff().post(address, {"reason": reason, "extent": extent}).status_code == 302
        assert charted() == left
    assert Price.objects.get(usd=500, shipped=False).withdrawn_reason == "Sold out"


def test_the_api_lists_corrects_and_withdraws(add, api, get, charted):
    add(400, date=days_ago(9))
    wrong = add(5000)
    right = add(500, corrects=wrong["id"])
    assert (right["status"], charted()) == ("in_use", 500)
    assert add(500, corrects=wrong["id"])["id"] == right["id"]
    listed = get("prices", hardware="box")["prices"]
    assert [(row["usd"], row["status"]) for row in listed] == [
        (500, "in_use"),
        (5000, "withdrawn"),
        (400, "replaced"),
    ]
    reply = send(api, f"prices/{right['id']}/withdraw", {"reason": "A slip"}).json()
    assert (reply["status"], charted()) == ("withdrawn", 400)
    send(api, f"prices/{add(450)['id']}/withdraw", {"reason": "Gone", "whole_offer": True})
    assert charted() is None
    assert send(api, f"prices/hardware-{10**30}/withdraw", {"reason": "No"}).status_code == 404


def test_the_api_refuses_a_price_or_a_device_of_other_hardware(add, api):
    for other in ({"corrects": add(500)["id"]}, {"device": Device.objects.get().pk}):
        reply = send(api, "prices", {"hardware": "T4", **price(1), **other})
        assert reply.status_code == 400 and reply.json()["detail"].startswith(next(iter(other)))
    assert stored() == [500]


def test_a_devices_own_price_is_named_as_the_winner_and_can_be_changed(charted):
    price_this_machine(CPU, 5)
    client, mine = staff(), price(3, kind="rent")
    assert re.search(r"A new price for: Only demo’s device \d+, now \$5/h", words(client.get(ADD)))
    said = words(client.post(ADD, mine | {"offer": "another"}, follow=True))
    assert "Overridden $3/h" in said and "has its own price, $5/h" in said
    client.post(link("Correct", "$5/h"), price(7, kind="rent", device=Device.objects.get().pk))
    assert charted("rent") == 7
    assert price_this_machine(CPU, 9).usd == charted("rent") == 9
    client.post(link("Withdraw", "$9/h"), {"reason": "Use the hardware's"})
    assert charted("rent") == 3


def test_correcting_an_assumed_price_starts_from_a_real_one():
    price_this_machine(CPU, None)
    form = staff().get(link("Correct")).context["form"]
    assert not form["assumed"].value() and not form["source"].value()
    assert form["date"].value() == timezone.localdate()


def test_a_price_can_be_added_for_one_device(add, charted):
    add(500)
    staff().post(ADD, price(900, offer="another", device=Device.objects.get().pk))
    assert (charted(), DevicePrice.objects.get().usd) == (900, 900)


def test_the_page_says_why_each_offer_is_used_or_not(add, client):
    add(9, kind="rent", date=days_ago(30))
    add(2, kind="rent")
    add(12, kind="rent", provider="<b>Grace</b>", units=4)
    add(1, kind="rent", provider="Old", date=days_ago(400))
    add(0.5, kind="spot")
    text = words(client.get("/hardware/box/"))
    current, earlier = text.split("1 earlier price")
    for row in ("In use $2/h", "Dearer $12/h for 4", "Out of date $1/h", "In use $0.50/h"):
        assert row in current
    assert "<b>Grace</b>" in current and "Replaced $9/h" in earlier
    assert "Correct" not in text and "Correct" not in words(signed_in().get("/hardware/box/"))


def test_the_page_names_both_offers_that_charts_use(add, get, client, charted):
    add(8, kind="rent", units=8)
    single = add(2, kind="rent")
    assert "Where one unit is enough, $2/h" in single["summary"]
    assert add(3, kind="rent", provider="Grace")["explanation"].startswith("It costs 200% more")
    text = words(client.get("/hardware/box/"))
    assert "In use $8/h for 8" in text and "In use $2/h" in text
    (per_item,) = get("pareto", model="m")["points"]
    assert "$8/h for 8" in per_item["cost_working"][0] and charted("rent") == 2


def test_the_form_completes_the_cost_of_owning(charted):
    client = staff()
    said = words(client.post(f"{ADD}?next=/hardware/", price(500), follow=True))
    assert "still lacks its rated power and its host" in said
    page = client.get(f"{ADD}?kind=own&next=/?model=m")
    assert 'name="usd"' not in page.text
    action = html.unescape(re.search(r'<form class="card[^>]*action="([^"]+)"', page.text)[1])
    assert client.post(action, {"rated_power_w": -1}).status_code == 200
    assert client.post(action, {"hardware_kind": "card", "rated_power_w": 70}).url == "/?model=m"
    assert charted() == 500 + 600

    client.post(ADD, price(450, rated_power_w=75))
    box = find_entry(Hardware, "box")
    assert (box.kind, box.rated_power_w) == ("card", 75)


def test_upgrades_keep_what_staff_entered_and_refresh_the_rest():
    before = find_entry(Hardware, "T4")
    sent = {"hardware_kind": before.kind, "rated_power_w": 55, "availability": "discontinued"}
    page = staff().post("/hardware/nvidia-t4/details/", sent, follow=True)
    assert "No longer sold or rented" in page.text
    Hardware.objects.filter(pk=before.pk).update(memory_gb=1, kind="stick")
    load_catalog()
    after = find_entry(Hardware, "T4")
    assert (after.rated_power_w, after.availability) == (55, "discontinued")
    assert (after.memory_gb, after.kind) == (before.memory_gb, before.kind)


def test_a_merge_keeps_the_watts_that_staff_entered():
    staff().post("/hardware/box/details/", {"rated_power_w": 55})
    memory_gb = find_entry(Hardware, "T4").memory_gb
    merge_hardware(find_entry(Hardware, "T4"), find_entry(Hardware, "box"))
    box = find_entry(Hardware, "box")
    assert (box.rated_power_w, box.memory_gb) == (55, memory_gb)
