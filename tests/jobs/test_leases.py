import uuid
from datetime import UTC, datetime, timedelta
from importlib import import_module

import pytest
from django.apps import apps

from benchmarks_site.jobs.models import Attempt, Job, Machine, Workload
from tests.support.lab import CPU, Agent, let_leases_lapse, skip_preparing

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def sweep(staff, agent):
    queued = staff.sweep()
    skip_preparing()
    return queued


def test_a_result_finishes_its_job_once(staff, agent):
    job = agent.claim()
    assert agent.beat(job)["proceed"]
    (row,) = staff.jobs()
    assert (row["state"], row["stage"], row["progress"]) == ("running", "timing", 0.25)
    sent = agent.answer(job)
    agent.call("results/", sent, 200)
    (row,) = staff.jobs()
    assert (row["state"], row["result"], row["attempts"]) == ("done", sent["id"], 1)
    assert agent.offer() == {"job": None, "preparing": 0}


def test_a_job_waits_for_its_files(staff, agent):
    agent.answer(agent.claim())
    staff.sweep(batches=[2])
    assert agent.offer() == {"job": None, "preparing": 1}
    assert staff.jobs()[1]["stage"] == "the site is preparing its files"


def test_a_failed_result_fails_the_job_and_resending_it_undoes_no_retry(staff, agent, sweep):
    sent = agent.answer(agent.claim(), status="failed", reason="Out of memory.")
    assert [(j["state"], j["reason"]) for j in staff.jobs()] == [("failed", "Out of memory.")]
    staff.call(f"sweeps/{sweep['id']}/retry/")
    agent.call("results/", sent, 200)
    assert [(j["state"], j["result"]) for j in staff.jobs()] == [("queued", None)]


def test_a_claim_sent_again_gets_the_same_job(staff, agent):
    attempt = str(uuid.uuid4())
    assert agent.claim("first", attempt) == agent.claim("first", attempt)
    assert staff.jobs()[0]["attempts"] == 1


def test_a_leased_job_goes_to_no_other_agent_but_back_to_its_own_restarted_one(staff, agent):
    first = agent.claim("first")
    assert agent.claim("second") is None
    again = agent.claim("first")
    assert again["id"] == first["id"] and again["attempt"] != first["attempt"]
    assert not agent.beat(first)["proceed"]


def test_a_lease_lapses_a_bounded_number_of_times(staff, agent):
    for name in ("first", "second", "third"):
        assert staff.states() == ["queued"]
        agent.beat(agent.claim(name))
        let_leases_lapse()
    (row,) = staff.jobs()
    assert row["state"] == "failed"
    assert row["reason"] == "Given up after 3 attempts. The agent fell silent while timing."
    staff.call(f"jobs/{row['id']}/retry/")
    assert agent.claim()["id"] == row["id"]


def test_an_agent_that_was_only_cut_off_keeps_its_job_however_often(staff, agent):
    job = agent.claim()
    for _ in range(4):
        let_leases_lapse()
        assert staff.states() == ["queued"]
        assert agent.beat(job)["proceed"]
    assert staff.states() == ["running"]


def test_a_late_result_finishes_a_job_that_nobody_has_taken(staff, agent):
    job = agent.claim()
    let_leases_lapse()
    agent.answer(job)
    assert staff.states() == ["done"]


def lose_one_attempt_and_start_another(agent):
    late = agent.claim("first")
    agent.beat(late)
    let_leases_lapse()
    return late, agent.claim("second")


def stored_ids(staff):
    return [row["id"] for row in staff.get("results/?hardware=Test+CPU")["results"]]


def outcomes(staff):
    return [attempt["outcome"] for attempt in staff.jobs()[0]["history"]]


def test_a_late_result_finishes_the_job_and_stops_the_next_attempt(staff, agent):
    late, current = lose_one_attempt_and_start_another(agent)
    assert agent.beat(late) == {"proceed": False, "reason": "The job has gone to another attempt."}
    agent.release(late, "failed")
    assert staff.states() == ["running"]
    kept = agent.answer(late)
    assert not agent.beat(current)["proceed"]
    agent.answer(current, 409)
    # This is what a released agent does when its result is refused.
    agent.release(current, "failed")
    assert stored_ids(staff) == [kept["id"]] == [staff.jobs()[0]["result"]]
    assert (staff.states(), outcomes(staff)) == (["done"], ["answered", "superseded"])


def test_a_late_result_is_refused_once_the_job_is_done(staff, agent):
    late, current = lose_one_attempt_and_start_another(agent)
    kept = agent.answer(current)
    agent.answer(late, 409)
    agent.answer(current, 409)
    assert stored_ids(staff) == [kept["id"]]
    assert staff.jobs()[0]["history"][0]["result_refused"]


def test_a_late_failure_does_not_end_the_next_attempt(staff, agent):
    late, current = lose_one_attempt_and_start_another(agent)
    agent.answer(late, 409, status="failed", reason="Out of memory.")
    assert agent.beat(current)["proceed"]
    assert [agent.answer(current)["id"]] == stored_ids(staff)


def test_an_attempt_that_lapsed_cannot_reopen_a_job_that_an_earlier_one_finished(staff, agent):
    late, current = lose_one_attempt_and_start_another(agent)
    let_leases_lapse()
    agent.answer(late)
    assert not agent.beat(current)["proceed"]
    assert staff.states() == ["done"]


@pytest.mark.parametrize("lapsed", [False, True])
@pytest.mark.parametrize("retried_first", [False, True])
def test_a_cancelled_attempt_gives_no_result_so_a_retry_gives_one(
    staff, agent, lapsed, retried_first
):
    job = agent.claim()
    if lapsed:
        let_leases_lapse()
    staff.call(f"jobs/{job['id']}/cancel/")
    if retried_first:
        staff.call(f"jobs/{job['id']}/retry/")
    assert not agent.beat(job)["proceed"]
    refused = agent.answer(job, 409)
    assert "was cancelled" in agent.call("results/", refused, 409)["detail"]
    agent.release(job, "failed")
    staff.call(f"jobs/{job['id']}/retry/")
    assert [agent.answer(agent.claim())["id"]] == stored_ids(staff)


@pytest.mark.parametrize(("cancelled", "status"), [(False, 201), (True, 409)])
def test_a_job_that_was_given_up_takes_a_late_result_unless_its_sweep_is_cancelled(
    staff, agent, sweep, cancelled, status
):
    first = agent.claim("first")
    for name in ("second", "third", "fourth"):
        let_leases_lapse()
        agent.claim(name)
    assert staff.states() == ["failed"]
    if cancelled:
        staff.call(f"sweeps/{sweep['id']}/cancel/")
    agent.answer(first, status)
    assert staff.states() == ["failed" if cancelled else "done"]


def test_every_attempt_keeps_its_cause_after_a_retry(client, staff, agent, sweep):
    _, second = lose_one_attempt_and_start_another(agent)
    agent.release(second, "obstructed", "The stick was unplugged.")
    failed = agent.answer(agent.claim(), status="failed", reason="Out of memory.")
    staff.call(f"jobs/{second['id']}/retry/")
    agent.answer(agent.claim())
    history = staff.jobs()[0]["history"]
    causes = ["The agent fell silent while timing.", "The stick was unplugged.", "Out of memory."]
    assert [attempt["reason"] for attempt in history] == [*causes, None]
    assert outcomes(staff) == ["expired", "obstructed", "answered", "answered"]
    page = client.get(f"/sweeps/{sweep['id']}/").text
    assert all(words in page for words in [*causes, f"/results/{failed['id']}/"])


def test_a_job_whose_lease_has_run_out_is_not_said_to_be_timing(staff, agent):
    agent.beat(agent.claim())
    Attempt.objects.update(expires_at=datetime.now(UTC) - timedelta(seconds=1))
    assert staff.jobs()[0]["stage"] == "its agent has fallen silent"


def test_an_upgrade_keeps_known_causes_and_does_not_double_a_cancelled_jobs_result(staff, agent):
    staff.sweep(batches=[2, 3])
    skip_preparing()
    published = agent.answer(agent.claim())
    agent.release(agent.claim(), "failed", "It crashed.")
    cancelled = agent.claim()
    Job.objects.exclude(state="failed").update(state="cancelled", result=None)
    Attempt.objects.update(detail="")
    migration = import_module("benchmarks_site.jobs.migrations.0007_earlier_attempts")
    migration.fill_in_attempts(apps, None)
    first, second, _ = staff.jobs()
    assert (first["state"], first["result"]) == ("done", published["id"])
    assert second["history"][0]["reason"] == "It crashed."
    agent.answer(cancelled, 409)


def test_a_runner_cannot_touch_another_runners_job(client, staff, agent):
    other = Agent(client, "other").announce()
    assert other.claim() is None
    job = agent.claim()
    other.beat(job, 404)
    other.release(job, "failed", expect=404)
    assert other.claim("first", job["attempt"]) is None
    assert staff.get(f"results/{other.answer(job)['id']}/")["owner"] == "other"
    assert staff.states() == ["running"]


def test_a_cancelled_job_stops_its_agent_and_stays_cancelled(staff, agent, sweep):
    job = agent.claim()
    staff.call(f"sweeps/{sweep['id']}/cancel/")
    assert agent.beat(job) == {"proceed": False, "reason": "The job was cancelled."}
    agent.answer(job, 409)
    assert staff.states() == ["cancelled"]


@pytest.mark.parametrize(
    ("outcome", "claims", "state"),
    [("stopped", 5, "queued"), ("obstructed", 3, "failed"), ("failed", 1, "failed")],
)
def test_a_release_counts_against_the_job_only_if_it_should(staff, agent, outcome, claims, state):
    for _ in range(claims):
        job = agent.claim()
        agent.release(job, outcome)
        agent.release(job, outcome)
    (row,) = staff.jobs()
    assert row["state"] == state and "The disk is full." in row["reason"]


@pytest.mark.parametrize("year", [1970, 2099])
def test_a_jobs_result_is_dated_by_the_sites_clock_if_its_own_is_wrong(staff, agent, year):
    sent = agent.answer(agent.claim(), measured_at=f"{year}-01-01T00:00:00Z")
    dated = datetime.fromisoformat(staff.get(f"results/{sent['id']}/")["measured_at"])
    assert abs(dated - datetime.now(UTC)) < timedelta(hours=1)


def test_an_unknown_machine_is_told_to_announce_itself(client):
    assert "announced" in Agent(client, "new").offer(expect=409)["detail"]


def test_a_cancelled_sweep_is_no_longer_watched(staff, agent, sweep):
    route = f"sweeps/{sweep['id']}/"
    staff.call(route, {"watched": True}, method="PATCH")
    assert not staff.call(f"{route}cancel/")["watched"]
    agent.announce(CPU | {"runtimes": {"onnxruntime": "2.0"}})
    assert staff.states() == ["cancelled"]


def test_a_full_disk_is_named_until_the_agent_claims_again(client, staff, agent):
    Machine.objects.update(seen_at="2020-01-01T00:00Z")
    sizes = {"free_bytes": 2**20, "needed_bytes": 2**24}
    agent.call("runners/full-disk/", {"machine": "box", "runner_version": "0.1.0", **sizes})
    runner = staff.get("runners/")["results"][0]
    assert (runner["online"], runner["full_disk"]) == (True, sizes)
    assert "disk, which is full" in staff.jobs()[0]["stage"]
    assert ">disk full<" in client.get("/runners/").text
    assert agent.claim()
    assert staff.get("runners/")["results"][0]["full_disk"] is None


def test_a_job_that_would_not_fit_stays_queued_and_holds_up_no_smaller_one(staff, agent):
    staff.sweep(batches=[2])
    skip_preparing()
    large = Workload.objects.get(batch=None)
    large.document["files"][0]["size_bytes"] = 999
    large.save()
    agent.answer(agent.offer(room_bytes=100)["job"])
    assert agent.offer(room_bytes=100) == {"job": None, "preparing": 0, "needed_bytes": 1000}
    assert [(job["state"], job["attempts"]) for job in staff.jobs()] == [("queued", 0), ("done", 1)]
    assert staff.get("runners/")["results"][0]["full_disk"]["needed_bytes"] == 1000
    assert agent.offer(room_bytes=1000)["job"]
