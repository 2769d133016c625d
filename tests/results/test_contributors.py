from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import transaction
from django.test import Client

from benchmarks_site.catalog.lookup import find_entry, register_model
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.fleet.models import Device, Token
from benchmarks_site.fleet.tokens import find_token, issue_token
from benchmarks_site.results import contributions
from benchmarks_site.results.models import Contribution, Result
from tests.support.callers import contributor, send, signed_in, staff
from tests.support.documents import FROM_OUR_RUNNER, document

pytestmark = pytest.mark.django_db


def decide(decision, **fields):
    chosen = list(Contribution.objects.values_list("pk", flat=True))
    form = {"chosen": chosen, "decision": decision, **fields}
    return staff().post("/review/", form, follow=True).text


def upload(client, sent):
    reply = send(client, "results", sent)
    return reply.status_code, {"results": reply.json().get("results")}


def receipt(sent, created, pending, rejected_because=None):
    fields = {"created": created, "pending": pending, "rejected_because": rejected_because}
    return {"results": [{"id": sent["id"], **fields}]}


def test_a_result_adds_nothing_to_the_site_until_it_is_approved(get):
    outsider = contributor()
    sent = document(model="<b>new</b>", hardware="New box", **FROM_OUR_RUNNER)
    tables = (Result, Model, Hardware, Device)
    before = [table.objects.count() for table in tables]
    assert upload(outsider, sent) == (201, receipt(sent, True, True))
    assert upload(outsider, sent) == (200, receipt(sent, False, True))
    assert upload(outsider, [document(), sent | {"batch": 2}])[0] == 409
    assert [table.objects.count() for table in tables] == before
    held = Contribution.objects.get()
    assert "&lt;b&gt;new" in staff().get("/review/").text
    assert staff().get(f"/review/{held.pk}/").json() == sent

    assert "Approved 1 result." in decide("publish")
    detail = get(f"results/{sent['id']}")
    assert (detail["owner"], detail["runs"][0]["samples_ms"]) == ("outsider", [7, 9])
    assert Result.objects.get(uuid=sent["id"]).measured_at == held.received_at
    assert upload(outsider, sent) == (200, receipt(sent, False, False))
    assert "Rejected 0 results." in decide("reject")


def test_a_rejected_result_stays_out_and_its_sender_learns_why():
    outsider, sent = contributor(), document(model="new")
    upload(outsider, sent)
    decide("reject", reason="Too few samples")
    assert upload(outsider, sent) == (200, receipt(sent, False, False, "Too few samples"))
    assert "Approved 0 results." in decide("approve")
    assert find_entry(Model, "new") is None


def test_only_staff_review(client):
    upload(contributor(), document())
    form = {"chosen": Contribution.objects.get().pk, "decision": "approve"}
    statuses = [c.post("/review/", form).status_code for c in (client, contributor(), signed_in())]
    assert statuses == [302, 302, 403] and contributions.pending().count() == 1


def test_private_names_and_ids_are_held_like_any_others_and_never_approved(post):
    register_model("secret", private=True)
    post(private := document(model="secret"))
    outsider = contributor()
    for sent in (document(model="Secret"), document(id=private["id"]), document(model="later")):
        assert upload(outsider, sent) == (201, receipt(sent, True, True))
    assert upload(contributor("another"), private) == (201, receipt(private, True, True))
    register_model("later", private=True)
    page = decide("approve")
    assert "Approved 0 results." in page and "names a private model" in page
    assert not Result.objects.filter(series__owner__name__in=["outsider", "another"]).exists()


def test_a_public_results_id_cannot_be_reused(post):
    post(sent := document())
    assert upload(contributor(), sent) == (200, receipt(sent, False, False))
    assert upload(contributor(), sent | {"batch": 2})[0] == 409


def test_a_contributor_cannot_queue_results_without_end(monkeypatch):
    monkeypatch.setattr(contributions, "MAX_PENDING_PER_OWNER", 1)
    outsider, first = contributor(), document()
    assert [upload(outsider, sent)[0] for sent in (first, document(), first)] == [201, 429, 200]


def test_contributors_and_runners_do_not_share_a_name_by_accident(admin_client):
    call_command("create_token", "outsider", "--contributor", stdout=(out := StringIO()))
    token = find_token(out.getvalue().strip())
    assert token.needs_approval
    issue_token("lab")
    with pytest.raises(CommandError, match="one of the lab's runners"):
        call_command("create_token", "lab", "--contributor")
    with pytest.raises(CommandError, match="an outside contributor"):
        call_command("create_token", "outsider")
    page = admin_client.post("/admin/fleet/token/add/", {"name": "x", "owner": token.owner_id})
    assert "an outside contributor" in page.text
    Token.objects.filter(pk=token.pk).update(needs_approval=False)
    assert issue_token("outsider")[0].owner == token.owner


def listed(client, route, **query):
    return client.get(f"/api/v1/{route}/", query).json()["results"]


@pytest.mark.parametrize("is_site_private", [False, True])
def test_a_contributor_sees_its_own_private_results_and_no_others(settings, post, is_site_private):
    settings.PRIVATE_SITE = is_site_private
    outsider, sent = contributor(), [document(model="theirs", batch=n) for n in (1, 2)]
    page_path = send(outsider, "results", sent).json()["review_path"]
    assert Client().get(page_path).text.count("awaiting review") == 2
    assert "Approved 2 results." in decide("approve")
    post(labs := [document(model=name) for name in ("theirs", "secret")], public=False)

    own_ids = [row["id"] for row in reversed(sent)]
    rows = listed(outsider, "contributions")
    assert [(row["id"], row["state"], row["private"]) for row in rows] == [
        (own_id, "approved", True) for own_id in own_ids
    ]
    assert [row["id"] for row in listed(outsider, "results", page_size=2)] == own_ids
    assert outsider.get(f"/api/v1/results/{own_ids[0]}/").json()["model"] == "theirs"
    assert outsider.get(f"/api/v1/results/{labs[0]['id']}/").status_code == 404
    assert Client().get(page_path).text.count(">approved<") == 2
    statuses = [
        outsider.get("/api/v1/results/", {"model": name}).status_code
        for name in ("theirs", "secret", "never-seen")
    ]
    assert statuses == ([403, 403, 403] if is_site_private else [200, 400, 400])
    assert (len(listed(outsider, "results")) == 2) == is_site_private

    another = contributor("another")
    assert listed(another, "contributions", id=own_ids) == []
    assert another.get(f"/api/v1/results/{own_ids[0]}/").status_code == 404


def test_a_contributors_replies_do_not_tell_whether_a_private_name_exists():
    outsider = contributor()

    def replies():
        with transaction.atomic():
            reply = send(outsider, "results", sent, public="true").json()
            (row,) = listed(outsider, "contributions")
            transaction.set_rollback(True)
        return reply, row | {"received_at": None}

    sent = document(model="Hush-Net")
    before = replies()
    register_model("hushnet", private=True)
    assert replies() == before


def test_a_contributors_page_needs_the_whole_key_and_ends_with_its_token(client):
    path = send(contributor(), "results", document()).json()["review_path"]
    assert "no-store" in client.get(path)["Cache-Control"]
    assert client.get(f"{path[:-2]}/").status_code == 404
    Token.objects.update(revoked=True)
    assert client.get(path).status_code == 404


def test_staff_list_rejections_and_take_them_back(client):
    outsider, sent = contributor(), document()
    page_path = send(outsider, "results", sent).json()["review_path"]
    decide("reject", reason="<b>Noisy</b>")
    assert "&lt;b&gt;Noisy" in staff().get("/review/?rejected=1").text
    assert "&lt;b&gt;Noisy" in client.get(page_path).text
    (row,) = listed(outsider, "contributions", state="rejected")
    assert (row["rejected_because"], row["latency_mean_ms"]) == ("<b>Noisy</b>", 8)

    assert "Took back the rejection of 1 result." in decide("undo")
    assert upload(outsider, sent) == (200, receipt(sent, False, True))
    assert "Approved 1 result." in decide("approve")
    assert "Took back the rejection of 0 results." in decide("undo")
