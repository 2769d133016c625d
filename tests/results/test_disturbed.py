"""A disturbed result is kept and shown, and nothing rests on it."""

import pytest

from benchmarks_site.results.ingest import retract
from benchmarks_site.results.models import Result
from tests.charts.test_chart import price, toy
from tests.planner import test_plan
from tests.support.histories import run_history_checks, timed

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("together", [False, True])
def test_it_never_replaces_a_clean_point(post, get, client, together):
    price("A", "rent", 1)
    clean, spoiled = toy(23, "A"), toy(73, "A", disturbed=True)
    for upload in [[clean, spoiled]] if together else [clean, spoiled]:
        post(upload)
    chart = get("pareto", model="toy")
    assert [(p["id"], p["disturbed"]) for p in chart["points"]] == [(clean["id"], False)]
    assert [item["id"] for item in chart["excluded"]] == [spoiled["id"]]
    page = client.get(f"/results/{spoiled['id']}/").text
    assert "Disturbed." in page and clean["id"] in page

    retract(Result.objects.get(uuid=clean["id"]), "A mistake.")
    assert [point["id"] for point in get("pareto", model="toy")["points"]] == [spoiled["id"]]


@pytest.mark.parametrize("compare", ["current", "all"])
def test_it_is_drawn_and_loses_even_to_a_point_with_another_limit(post, get, compare):
    price("A", "rent", 1)
    post(toy(1, "A", disturbed=True))
    alone = get("pareto", model="toy", compare=compare)
    assert alone["nothing_qualifies"] and alone["points"][0]["on_frontier"]

    price("Box", "own", 100)
    post(toy(50, "Box"))
    points = get("pareto", model="toy", compare=compare)["points"]
    assert [(point["limits"], point["on_frontier"]) for point in points] == [
        (["disturbed"], False),
        (["incomplete_cost"], True),
    ]


@pytest.mark.parametrize("compare", ["current", "all"])
def test_a_plan_does_not_recommend_it(post, get, compare):
    price("A", "rent", 0.1)
    price("B", "rent", 9)
    post([spoiled := test_plan.toy(1, "A", disturbed=True), clean := test_plan.toy(2, "B")])
    plan = get("plan", **test_plan.DEMAND, compare=compare)
    assert [option["id"] for option in plan["options"]] == [clean["id"]]
    assert "other work" in test_plan.reasons(plan)[spoiled["id"]]


def test_a_plan_that_has_nothing_else_says_not_to_act_on_it(post, client):
    price("A", "rent", 0.5)
    post(test_plan.toy(disturbed=True))
    assert "act on this plan: other work disturbed" in client.get("/plan/", test_plan.DEMAND).text


def test_a_plan_takes_no_evidence_from_a_disturbed_load_result(post, get):
    price("A", "rent", 0.5)
    post(test_plan.toy())
    before = get("plan", **test_plan.DEMAND)["options"]
    post(test_plan.loaded(500, 100, disturbed=True))
    assert get("plan", **test_plan.DEMAND)["options"] == before


@pytest.mark.parametrize("one_by_one", [False, True])
def test_it_raises_no_notice_and_is_no_baseline(post, get, one_by_one):
    sent = [timed(4, 10), timed(3, 40, "1.32", disturbed=True), timed(2, 10), timed(1, 13)]
    for upload in sent if one_by_one else [sent]:
        post(upload)
        run_history_checks()
    (notice,) = get("notices")["results"]
    assert (notice["result"], notice["baseline"]) == (sent[3]["id"], sent[2]["id"])
    history = get(f"results/{sent[0]['id']}/history")["results"]
    assert [entry["verdict"] for entry in history[1:3]] == ["steady", "untested"]


def test_the_mark_survives_an_export_and_an_import(post, get, command):
    post([spoiled := toy(73, "A", disturbed=True), clean := toy(23, "B")])
    exported = get("results", model="toy", format="csv")
    copies = {sent["id"]: sent["id"][:-4] + "0000" for sent in (spoiled, clean)}
    for original, copy in copies.items():
        exported = exported.replace(original, copy)
    command("import_results", exported)
    assert [get(f"results/{copy}")["disturbed"] for copy in copies.values()] == [True, False]
