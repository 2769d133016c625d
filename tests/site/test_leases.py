import uuid
from datetime import UTC, datetime, timedelta

import pytest

from tests.lab import Agent, let_leases_lapse, skip_preparing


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


def test_a_late_result_is_kept_but_does_not_finish_another_attempt(staff, agent):
    late = agent.claim("first")
    let_leases_lapse()
    current = agent.claim("second")
    assert agent.beat(late) == {"proceed": False, "reason": "The job has gone to another attempt."}
    agent.release(late, "failed")
    kept = agent.answer(late)
    assert staff.get(f"results/{kept['id']}/")["status"] == "ok"
    assert staff.states() == ["running"]
    assert agent.answer(current)["id"] == staff.jobs()[0]["result"]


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
    agent.answer(job)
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
