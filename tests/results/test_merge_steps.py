"""A merge is consistent after each of its steps."""

import pytest

from benchmarks_site.catalog.lookup import find_entry
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.core import database
from benchmarks_site.results import merge as merging
from benchmarks_site.results.merge import continue_merge, start_merge
from benchmarks_site.results.models import Result, Series
from benchmarks_site.results.tasks import continue_merges
from tests.support.callers import send, with_token
from tests.support.documents import FROM_OUR_RUNNER, document

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(merging, "RESULTS_PER_STEP", 2)
    monkeypatch.setattr(merging, "REQUEST_WORK_S", 0)
    monkeypatch.setattr(database, "PAUSE_S", 0)


def run(hardware, day, **fields):
    when = f"2025-01-{day:02}"
    return document(
        model="resnet50", hardware=hardware, measured_at=when, **FROM_OUR_RUNNER | fields
    )


def start(source, target):
    return start_merge(find_entry(Hardware, source), find_entry(Hardware, target))


def charted(get):
    points = get("pareto", model="resnet50", hardware="kept", cost="usd_per_hour")["points"]
    return {point["id"] for point in points}


@pytest.fixture
def history(post):
    """Returns the newest valid result, which has only failures after it."""
    post(run("kept", 1))
    post([*(run("gone", day) for day in range(2, 9)), best := run("gone", 9)])
    failed = {"checks": [{"name": "outputs", "verdict": "fail"}]}
    post([run("gone", day, **failed) for day in (10, 11, 12)])
    price = {"kind": "rent", "usd": 2, "date": "2025-01-02", "source": "A made-up quote"}
    find_entry(Hardware, "gone").prices.create(**price)
    return best


def test_each_step_moves_few_results_and_leaves_the_right_point(history, get, client):
    merge, step_count = start("gone", "kept"), 0
    assert history["id"] in charted(get)
    kept = Series.objects.filter(hardware__name="kept").earliest("pk")
    is_finished = False
    while not is_finished:
        assert "merge of gone into this entry is still" in client.get("/hardware/kept/").text
        before = kept.results.count()
        is_finished, step_count = continue_merge(merge, 0), step_count + 1
        assert kept.results.count() - before <= 3
        assert charted(get) == {history["id"]}
        assert len(get("results", hardware="gone")["results"]) == 12
        assert client.get("/changes/histories/").status_code == 200
    assert step_count > 4 and kept.results.count() == 12
    assert "still in progress" not in client.get("/hardware/kept/").text


def test_uploads_and_another_merge_may_come_between_steps(history, post):
    post(run("third", 1))
    assert not continue_merge(start("gone", "kept"), 0)
    post([run("gone", 20), newest := run("kept", 21)])
    start("kept", "third")
    continue_merges()
    continue_merges()
    series = Series.objects.get(hardware__name="third")
    assert (series.results.count(), str(series.latest.uuid)) == (15, newest["id"])
    assert Result.objects.filter(shipped=False).count() == 15
    assert not merging.merges_in_progress()


def test_the_api_says_that_a_merge_is_in_progress(history):
    asked = {"hardware": "gone", "into": "kept"}
    boss = with_token("boss", is_staff=True)
    reply = send(boss, "hardware/merge", asked)
    assert (reply.status_code, reply.json()) == (
        200,
        asked | {"in_progress": True, "private": False},
    )
    assert boss.get("/api/v1/hardware/merge/").json() == {"merges": [reply.json()]}
    continue_merges()
    assert boss.get("/api/v1/hardware/merge/").json() == {"merges": []}
