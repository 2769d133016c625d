"""Tests jobs whose runner has lost its token or been forgotten, and moving them elsewhere."""

import html
import re

import pytest
from django.contrib.auth.models import User

from benchmarks_site.fleet.models import Token
from benchmarks_site.jobs.actions import forget_machine
from benchmarks_site.jobs.models import Job, Machine
from tests.support.callers import signed_in
from tests.support.lab import CPU, STICK, Agent, let_leases_lapse, skip_preparing

pytestmark = pytest.mark.django_db

GPU = CPU | {"kind": "cuda", "hardware_name": "Test GPU", "fingerprint": "gpu-1"}


def change_token(**fields):
    Token.objects.filter(owner__name="bench").update(**fields)


def device_of(staff, runner):
    (row,) = (row for row in staff.get("runners/")["results"] if row["name"] == runner)
    return row["devices"][0]["id"]


@pytest.mark.parametrize("ending", [{"revoked": True}, {"expiry_date": "2020-01-01T00:00Z"}])
def test_the_jobs_of_a_runner_with_no_token_say_so_and_can_be_moved(client, staff, agent, ending):
    route = f"sweeps/{staff.sweep(batches=[1, 2])['id']}/"
    skip_preparing()
    change_token(**ending)
    spare = Agent(client, "spare").announce()
    Agent(client, "unable").announce(STICK)
    sweep = staff.get(route)
    assert sweep["stranded"] == 2 and {job["stranded"] for job in sweep["jobs"]} == {"no_token"}
    assert "token was revoked or has expired" in sweep["jobs"][0]["stage"]
    (offered,) = sweep["other_devices"]
    moved = staff.call(f"{route}move/", {"device": offered["id"]})
    assert (offered["runner"], moved["stranded"], moved["other_devices"]) == ("spare", 0, [])
    for _ in range(2):
        spare.answer(spare.claim())
    assert staff.states() == ["done", "done"]


def test_the_jobs_of_a_token_whose_maker_has_left_are_stranded(staff, agent):
    staff.sweep()
    change_token(person=User.objects.create_user("gone", is_active=False))
    assert staff.jobs()[0]["stranded"] == "no_token"


def test_a_new_token_frees_the_jobs_only_once_the_machine_uses_it(client, staff, agent):
    staff.sweep()
    skip_preparing()
    change_token(revoked=True)
    renewed = Agent(client, "bench")
    assert staff.jobs()[0]["stranded"] == "no_token"
    renewed.announce()
    assert staff.jobs()[0]["stranded"] is None and renewed.claim()


def test_retry_leaves_out_a_forgotten_machines_jobs(client, staff, agent):
    Agent(client, "spare").announce()
    route = f"sweeps/{staff.sweep()['id']}/"
    staff.call(f"{route}cancel/")
    forget_machine(Machine.objects.get(owner__name="bench"))
    lost, _ = staff.call(f"{route}retry/")["jobs"]
    assert (staff.states(), lost["stranded"]) == (["cancelled", "queued"], "forgotten")
    assert "was forgotten" in staff.call(f"jobs/{lost['id']}/retry/", expect=400)["detail"]
    refusal = staff.call(f"jobs/{lost['id']}/move/", {"device": device_of(staff, "spare")}, 400)
    assert "same job on that device" in refusal["detail"]
    assert staff.get(route)["other_devices"] == []


def test_a_disturbed_job_is_not_retried_once_its_runner_is_gone(staff, agent):
    sweep = staff.sweep()
    skip_preparing()
    agent.answer(agent.claim(), disturbed=True)
    page, member = f"/sweeps/{sweep['id']}/", signed_in()
    assert "action=retry" in member.get(page).text
    change_token(revoked=True)
    assert "action=retry" not in member.get(page).text
    staff.call(f"sweeps/{sweep['id']}/retry/", expect=400)
    (job,) = staff.jobs()
    assert job["state"] == "done" and job["result"]


def test_a_job_is_not_moved_to_a_device_that_would_time_something_else(client, staff, agent):
    (job,) = staff.sweep(threads=[2])["jobs"]
    Agent(client, "card").announce(GPU)
    Agent(client, "stick").announce(STICK)
    for device, words in (
        (device_of(staff, "card"), "options threads=2"),
        (device_of(staff, "stick"), "not on myriad"),
        (10**6, "No runner has"),
    ):
        assert words in staff.call(f"jobs/{job['id']}/move/", {"device": device}, 400)["detail"]
    assert staff.jobs()[0]["device"] == job["device"]


def test_a_moved_job_gets_the_file_that_its_new_device_needs(client, staff, agent):
    (job,) = staff.sweep(precisions=["int8"])["jobs"]
    Agent(client, "card").announce(GPU)
    assert Job.objects.get().workload.variant == "int8"
    staff.call(f"jobs/{job['id']}/move/", {"device": device_of(staff, "card")})
    assert Job.objects.get().workload.variant == "int8-static"


def test_a_moved_job_takes_no_result_from_its_old_device(client, staff, agent):
    staff.sweep()
    skip_preparing()
    Agent(client, "spare").announce()
    job, move = agent.claim(), {"device": device_of(staff, "spare")}
    assert staff.call(f"jobs/{job['id']}/move/", move)["device"]["runner"] == "bench"
    let_leases_lapse()
    staff.call(f"jobs/{job['id']}/move/", move)
    assert not agent.beat(job)["proceed"]
    agent.answer(job, 409)
    assert staff.states() == ["queued"]


def test_the_page_offers_another_device_and_no_retry(client, staff, agent):
    path = f"/sweeps/{staff.sweep()['id']}/"
    forget_machine(Machine.objects.get())
    Agent(client, "spare").announce()
    page = client.get(path).text
    assert "was forgotten" in page and "Move to" not in page
    client.force_login(User.objects.create_user("member"))
    page = client.get(path).text
    assert "action=retry" not in page
    move = html.unescape(re.search(r'formaction="([^"]+)">Move to spare', page)[1])
    assert "Queued 1 job on that device." in client.post(move, follow=True).text
    assert [(job["state"], job["device"]["runner"]) for job in staff.jobs()] == [
        ("queued", "spare")
    ]


def test_a_stored_job_with_an_option_that_its_runtime_lacks_is_not_moved(client, staff, agent):
    route = f"sweeps/{staff.sweep()['id']}/"
    skip_preparing()
    Job.objects.update(options={"no_such_option": "1"})
    change_token(revoked=True)
    Agent(client, "spare").announce()
    sweep = staff.get(route)
    assert (sweep["stranded"], sweep["other_devices"]) == (1, [])
