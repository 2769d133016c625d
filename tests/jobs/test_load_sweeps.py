from importlib import import_module

import pytest
from django.apps import apps
from django.urls import reverse

from benchmarks_site.jobs.models import Job, Machine
from tests.support.lab import CPU, skip_preparing

pytestmark = pytest.mark.django_db

GPU = CPU | {"kind": "cuda", "runtimes": {"onnxruntime": "1.31", "tensorrt": "10.3"}}


def test_a_rate_reaches_the_agent_and_its_result_the_pages(client, staff, agent):
    # A released agent sends this field, which the site ignores, and no job_version.
    agent.announce(takes_rates=True)
    sweep = staff.sweep(rate=12.5)
    assert (sweep["rate"], sweep["jobs"][0]["rate"]) == (12.5, 12.5)
    skip_preparing()
    job = agent.claim()
    assert job["rate_per_s"] == 12.5

    runs = [{"samples_ms": [4.0] * 690 + [44.0] * 10}]
    sent = agent.answer(job, scenario="load", rate_per_s=12.5, throughput_per_s=12.4, runs=runs)
    page = client.get(f"/sweeps/{sweep['id']}/").text
    for words in ("12.5 requests/s on each device", "p99, ms", ">44", "scenario=load"):
        assert words in page
    page = client.get(f"/results/{sent['id']}/").text
    assert "Latency is per request" in page and "requests near" in page
    assert "Median latency per request" in client.get(reverse("history", args=[sent["id"]])).text


def test_a_machine_stored_with_the_first_job_version_gets_jobs_of_the_second(staff, agent):
    staff.sweep(rate=20)
    skip_preparing()
    Machine.objects.update(job_version=1)
    Job.objects.update(version=2)
    assert agent.claim() is None
    migration = import_module("benchmarks_site.jobs.migrations.0008_default_job_version")
    migration.raise_job_versions(apps, None)
    assert agent.claim()["rate_per_s"] == 20


def test_what_cannot_be_timed_at_the_rate_is_skipped(staff, agent):
    agent.announce(GPU)
    sweep = staff.sweep(runtimes=["onnxruntime", "tensorrt"], batches=[1, 64], rate=5)
    assert [(job["runtime"], job["batch"]) for job in sweep["jobs"]] == [("onnxruntime", 1)]
    too_large, self_timed = (skip["reason"] for skip in sweep["skipped"])
    assert "The least rate is 19.2" in too_large
    assert "trtexec, which times itself" in self_timed


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"rate": 0}, "rate: 0 is not a rate"),
        ({"rate": 1e9}, "rate: 1e+09 is not a rate"),
        ({"rate": 0.1}, "The least rate is 0.3"),
        ({"rate": 5, "profile": True}, "profile: Layers are profiled back to back"),
    ],
)
def test_a_rate_that_cannot_be_timed_is_refused_by_name(staff, fields, words):
    assert words in staff.sweep(expect=400, **fields)["detail"]
