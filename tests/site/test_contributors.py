from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from benchmarks_site.catalog.lookup import claim_model, find
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.fleet.models import Device, Token
from benchmarks_site.fleet.tokens import find_token, issue_token
from benchmarks_site.results import contributions
from benchmarks_site.results.models import Contribution, Result
from tests.documents import FROM_OUR_RUNNER, document
from tests.site.callers import contributor, send, signed_in, staff


def decide(decision, **fields):
    chosen = list(Contribution.objects.values_list("pk", flat=True))
    form = {"chosen": chosen, "decision": decision, **fields}
    return staff().post("/review/", form, follow=True).text


def upload(client, sent):
    reply = send(client, "results", sent)
    return reply.status_code, reply.json()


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

    assert "Approved 1 result." in decide("approve")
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
    assert find(Model, "new") is None


def test_only_staff_review(client):
    upload(contributor(), document())
    form = {"chosen": Contribution.objects.get().pk, "decision": "approve"}
    statuses = [c.post("/review/", form).status_code for c in (client, contributor(), signed_in())]
    assert statuses == [302, 302, 403] and contributions.pending().count() == 1


def test_private_names_and_ids_are_held_like_any_others_and_never_approved(post):
    claim_model("secret", private=True)
    post(private := document(model="secret"))
    outsider = contributor()
    for sent in (document(model="Secret"), document(id=private["id"]), document(model="later")):
        assert upload(outsider, sent) == (201, receipt(sent, True, True))
    assert upload(contributor("another"), private) == (201, receipt(private, True, True))
    claim_model("later", private=True)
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
