import html
import re

import pytest
from django.contrib.auth.models import User
from django.core.files.uploadedfile import SimpleUploadedFile

from benchmarks_site.fleet.tokens import find_token
from benchmarks_site.jobs.models import Machine, Sweep
from benchmarks_site.jobs.views import sweeps as sweep_views
from benchmarks_site.results.models import Result
from tests.support.callers import signed_in
from tests.support.lab import CPU, skip_preparing

pytestmark = pytest.mark.django_db

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def member(client):
    client.force_login(user := User.objects.create_user("member"))
    return user


def test_the_form_queues_what_was_ticked(client, member, staff, agent):
    ticks = {"runtimes": ["tvm"], "precisions": ["fp16"], "batches": [4], "other_batches": "3, 4"}
    reply = client.post("/sweeps/new/", {"model": "resnet18", "effort": "quick", **ticks})
    assert reply["Location"] == f"/sweeps/{Sweep.objects.get(created_by='member').pk}/"
    jobs = [(job["runtime"], job["precision"], job["batch"]) for job in staff.jobs()]
    assert jobs == [("tvm", "fp16", 3), ("tvm", "fp16", 4)]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"other_batches": "few"}, "is not a batch size"),
        ({"other_batches": "0"}, "0 is not from 1"),
    ],
)
def test_the_form_says_what_is_wrong_and_keeps_the_rest(client, member, fields, words):
    sent = {"model": "resnet101", "runtimes": ["tvm"], "effort": "quick", **fields}
    reply = client.post("/sweeps/new/", sent)
    assert reply.status_code == 400 and words in reply.text
    assert '<option value="resnet101" selected>' in reply.text


def test_a_refused_private_upload_is_still_private_at_the_second_try(client, member, staff):
    sent = {"name": "ours", "file": SimpleUploadedFile("a.onnx", b"corrupt")}
    page = client.post("/model-files/new/", sent, follow=True).text
    again = html.unescape(re.search(r'href="([^"]+)">Upload another file', page)[1])
    assert "checked" not in re.search(r'<input[^>]+name="public"[^>]*>', client.get(again).text)[0]


def test_a_visitor_can_follow_a_sweep_but_not_control_it(client, staff, agent):
    url = f"/sweeps/{staff.sweep()['id']}/"
    page = client.get(url).text
    assert "queued" in page and "Cancel" not in page
    for path in (
        f"{url}steer/?action=cancel",
        "/sweeps/new/",
        "/model-files/new/",
        "/runners/new/",
    ):
        assert client.post(path)["Location"].startswith("/sign-in/")
    assert staff.states() == ["queued"]


def test_one_job_can_be_cancelled_and_retried_and_the_sweep_watched(client, member, staff, agent):
    sweep = staff.sweep(batches=[1, 2])
    action_url, job = f"/sweeps/{sweep['id']}/steer/?action=", sweep["jobs"][1]["id"]
    assert "Cancelled 1 job." in client.post(f"{action_url}cancel&job={job}", follow=True).text
    assert staff.states() == ["queued", "cancelled"]
    client.post(f"{action_url}retry")
    client.post(f"{action_url}watch")
    assert staff.states() == ["queued", "queued"] and Sweep.objects.get().is_watched


def test_a_large_sweep_comes_in_pages_and_an_action_keeps_the_page(
    client, member, staff, agent, monkeypatch
):
    monkeypatch.setattr(sweep_views, "_JOBS_PER_PAGE", 2)
    path = f"/sweeps/{staff.sweep(batches=[1, 2, 4])['id']}/"
    first, last = (client.get(path, {"page": number}).text for number in (1, 2))
    assert re.findall(r", batch (\d)</th>", first) == ["1", "2"] and 'href="?page=2"' in first
    assert "3 to 3 of 3" in last and '<progress max="3"' in last
    cancel = html.unescape(re.search(r'id="act-\d+"[^>]* formaction="([^"]+)"', last)[1])
    assert client.post(cancel)["Location"] == f"{path}?page=2"
    assert staff.states() == ["queued", "queued", "cancelled"]


def test_what_agents_say_stays_text(client, staff, agent):
    agent.announce(CPU | {"software": {"items": MARKUP}, "problems": {"openvino": MARKUP}})
    sweep = staff.sweep(runtimes=["onnxruntime", "openvino"])
    skip_preparing()
    agent.release(agent.claim(), "failed", MARKUP)
    for path, count in ((f"/sweeps/{sweep['id']}/", 2), ("/runners/", 1)):
        page = client.get(path).text
        assert MARKUP not in page and page.count("&lt;script&gt;alert") == count


def test_the_runners_page_shows_the_current_job_and_who_is_offline(client, staff, agent):
    staff.sweep()
    skip_preparing()
    agent.beat(agent.claim())
    page = client.get("/runners/").text
    for words in (">online<", "onnxruntime 1.31", "resnet18, onnxruntime fp32, batch 1", "timing"):
        assert words in page
    Machine.objects.update(seen_at="2026-01-01T00:00Z")
    assert "last heard from 2026-01-01" in client.get("/runners/").text


def test_a_forgotten_machine_gets_no_jobs_until_it_reports_again(client, member, staff, agent):
    staff.sweep()
    Machine.objects.update(seen_at="2026-01-01T00:00Z")
    url = f"/runners/{Machine.objects.get().pk}/forget/"
    assert client.post(url).status_code == 403
    User.objects.update(is_staff=True)
    assert url in client.get("/runners/").text
    assert "Test CPU" not in client.post(url, follow=True).text
    staff.sweep()
    assert staff.states() == ["cancelled"]
    agent.announce()
    assert staff.states() == ["cancelled", "queued"]


def test_only_staff_add_a_runner_and_a_known_name_must_be_meant(client, member, agent):
    assert client.post("/runners/new/", {"name": "jetson"}).status_code == 403
    User.objects.update(is_staff=True)
    assert "A runner has this name" in client.post("/runners/new/", {"name": "bench"}).text
    reply = client.post("/runners/new/", {"name": "jetson"})
    secret = re.search(r"PARETOBOARD_TOKEN=(\S+)", reply.text)[1]
    token = find_token(secret)
    assert (token.owner.name, token.is_staff) == ("jetson", False)
    assert "no-store" in reply["Cache-Control"] and secret not in client.get("/runners/").text


@pytest.mark.parametrize("disturbed", [False, True])
def test_a_disturbed_result_is_marked_in_its_jobs_row(client, staff, agent, disturbed):
    sweep = staff.sweep()
    skip_preparing()
    agent.answer(agent.claim(), disturbed=disturbed)
    table = client.get(f"/sweeps/{sweep['id']}/").text.partition('id="job-table"')[2]
    assert (">disturbed<" in table.partition("</table>")[0]) == disturbed


@pytest.mark.parametrize("disturbed", [False, True])
def test_a_job_that_is_done_can_be_retried_only_if_it_was_disturbed(
    client, staff, agent, disturbed
):
    path = f"/sweeps/{staff.sweep()['id']}/"
    skip_preparing()
    agent.answer(agent.claim(), disturbed=disturbed)
    member = signed_in()
    assert ("Retry 1 job" in member.get(path).text) == disturbed
    member.post(f"{path}steer/?action=retry")
    assert [job["state"] for job in staff.jobs()] == ["queued" if disturbed else "done"]
    if disturbed:
        agent.answer(agent.claim())
        assert 'id="disturbed"' not in member.get(path).text
        assert Result.objects.filter(shipped=False).count() == 2
