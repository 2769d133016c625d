import pytest
from django.test import Client

from benchmarks_site.catalog.lookup import find_entry
from benchmarks_site.catalog.models import Hardware, Price
from benchmarks_site.fleet.models import Device, DevicePrice
from benchmarks_site.history.models import Notice
from benchmarks_site.imports.shipped import load_catalog
from benchmarks_site.jobs.models import Skip
from benchmarks_site.results.merge import merge_hardware
from benchmarks_site.results.models import Result, Series
from tests.support.callers import contributor, send, signed_in, staff, with_token
from tests.support.documents import FROM_OUR_RUNNER, document
from tests.support.histories import run_history_checks, timed
from tests.support.lab import CPU, Agent, Staff, skip_preparing

pytestmark = pytest.mark.django_db

PRICE = {"kind": "rent", "usd": 2.0, "date": "2026-01-02", "source": "A made-up quote", "units": 1}


def by_page(client, action, subject, **fields):
    path = f"/results/{subject}/" if action == "retract" else f"/hardware/{subject}/"
    return client.post(f"{path}{action}/", fields).status_code


def by_api(client, action, subject, **fields):
    if action == "retract":
        return send(client, f"results/{subject}/retract", fields).status_code
    route = "prices" if action == "price" else "hardware/merge"
    return send(client, route, {"hardware": subject, **fields}).status_code


@pytest.fixture(params=["page", "api"])
def correct(request):
    """Acts as staff, and returns whether the site accepted it."""
    if request.param == "page":
        return lambda *what, **fields: {302: True, 200: False}[by_page(staff(), *what, **fields)]
    client = with_token("boss", is_staff=True)
    accepted = {200: True, 201: True, 400: False}
    return lambda *what, **fields: accepted[by_api(client, *what, **fields)]


def test_a_retraction_needs_a_reason_and_brings_back_the_result_before(correct, post, get):
    post([old := document(model="m", measured_at="2025-01-01"), new := document(model="m")])
    assert not correct("retract", new["id"], reason=" ")
    assert correct("retract", new["id"], reason="A typo")
    assert correct("retract", new["id"], reason="Again")
    assert get(f"results/{new['id']}")["reason"] == "A typo"
    assert {point["id"] for point in get("pareto", model="m")["points"]} == {old["id"]}


def test_a_price_is_checked_added_once_and_used(correct, post, get):
    post(document(model="m", hardware="box"))
    for slip in ({"usd": 0}, {"date": "2999-01-01"}, {"source": "a\0"}, {"units": 0}):
        assert not correct("price", "box", **PRICE | slip)
    assert correct("price", "box", **PRICE) and correct("price", "box", **PRICE)
    assert Price.objects.filter(hardware__name="box").count() == 1
    assert [p["cost"] for p in get("pareto", model="m", cost="usd_per_hour")["points"]] == [2]


def test_merging_joins_devices_and_series_and_keeps_the_old_name(correct, post, get, client):
    def run(hardware, day, **fields):
        when = f"2025-01-0{day}"
        return document(model="m", hardware=hardware, measured_at=when, **FROM_OUR_RUNNER | fields)

    latest, other = run("first", 3), run("first", 1, device={"fingerprint": "other"})
    post([run("second", 2), latest, other, run("third", 1, batch=2)])
    DevicePrice.objects.create(device=Result.objects.get(uuid=latest["id"]).series.device, **PRICE)
    correct("price", "first", **PRICE)
    assert not correct("merge", "first", into="first")
    assert correct("merge", "first", into="second") and correct("merge", "second", into="third")

    merged = find_entry(Hardware, "FIRST")
    assert (merged.name, merged.prices.count()) == ("third", 1)
    assert sorted(d.prices.count() for d in Device.objects.filter(hardware=merged)) == [0, 1]
    assert sorted(s.results.count() for s in Series.objects.filter(hardware=merged)) == [1, 1, 2]
    points = get("pareto", model="m", batch=1)["points"]
    assert {point["id"] for point in points} == {latest["id"], other["id"]}
    assert client.get("/hardware/first/?model=m").url == "/hardware/third/?model=m"
    post(run("first", 4))
    assert Series.objects.filter(hardware=merged).count() == 3


def test_a_merge_keeps_jobs_and_notices(post, get):
    agent, boss = Agent(Client(), "bench"), Staff(Client())
    for hardware in ("old name", "new name"):
        agent.announce(CPU | {"hardware_name": hardware})
        boss.sweep(runtimes=["onnxruntime", "openvino"])
    post([timed(3, 10, hardware="old name"), timed(2, 10, hardware="new name")])
    post(timed(1, 20, "1.32", hardware="new name"))
    run_history_checks()
    skip_preparing()
    held, skip_count = agent.claim(), Skip.objects.count()

    merge_hardware(find_entry(Hardware, "new name"), find_entry(Hardware, "old name"))

    device = Device.objects.get(owner__name="bench")
    assert device.station.is_present and device.skips.count() == skip_count > 0
    agent.answer(held)
    agent.answer(agent.claim())
    assert boss.states() == ["done", "done"]
    (notice,) = Notice.objects.all()
    assert len(get(f"results/{notice.result.uuid}/history")["results"]) == 3


def test_merges_survive_reloading_the_shipped_catalogue(post):
    post(document(hardware="box"))
    t4, l4, k80 = (find_entry(Hardware, name) for name in ("T4", "L4", "K80"))
    merge_hardware(l4, t4)
    merge_hardware(k80, find_entry(Hardware, "box"))

    def state():
        return list(Hardware.objects.values()), list(Price.objects.values())

    before = state()
    load_catalog()
    assert state() == before
    assert find_entry(Hardware, "L4").memory_gb == t4.memory_gb != l4.memory_gb
    assert find_entry(Hardware, "box").rated_power_w == k80.rated_power_w


def test_nobody_but_staff_corrects_anything(post):
    post(sent := document(hardware="box"))
    runner, outsider, member = with_token("lab"), contributor(), signed_in()
    for action, subject, fields in [
        ("retract", sent["id"], {"reason": "No"}),
        ("price", "box", PRICE),
        ("merge", "box", {"into": "nvidia-t4"}),
    ]:
        callers = (Client(), runner, outsider, member)
        assert [by_api(c, action, subject, **fields) for c in callers] == [401, 403, 403, 401]
        assert [by_page(c, action, subject, **fields) for c in callers] == [302, 302, 302, 403]
    result = Result.objects.get(uuid=sent["id"])
    assert (result.status, result.series.hardware.name) == ("ok", "box")
    assert not result.series.hardware.prices.exists()
    for page, button in [(f"/results/{sent['id']}/", "/retract/"), ("/hardware/box/", "/merge/")]:
        assert [button in c.get(page).text for c in (member, staff())] == [False, True]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ([], "Expected `object`"),
        ({"hardware": "T4", **PRICE, "ust": 1}, "unknown field `ust`"),
        ({"hardware": "NVIDIA T44", **PRICE}, "Did you mean 'NVIDIA T4'"),
        ({"hardware": "", **PRICE}, "hardware: the name is empty"),
        ({"hardware": "T4", **PRICE, "note": "\ud800"}, "half of a Unicode character"),
    ],
)
def test_a_bad_price_is_refused_with_the_cause(body, cause):
    reply = send(with_token("boss", is_staff=True), "prices", body)
    assert reply.status_code == 400 and cause in reply.json()["detail"]
