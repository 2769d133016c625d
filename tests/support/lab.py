"""Calls the real job routes and packer in the test's own process, and runs their tasks there."""

import io
import json
import uuid
import zipfile
from datetime import timedelta

from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from benchmarks_site.fleet.tokens import issue_token
from benchmarks_site.jobs import tasks
from benchmarks_site.jobs.models import Attempt, Workload
from tests.support.documents import FROM_OUR_RUNNER, document

CPU = {
    "kind": "cpu",
    "index": 0,
    "hardware_name": "Test CPU",
    "fingerprint": "cpu-1",
    "runtimes": {"onnxruntime": "1.31", "tvm": "0.27"},
    "software": {"kernel": "6.1"},
}
STICK = CPU | {
    "kind": "myriad",
    "hardware_name": "Test stick",
    "fingerprint": "stick-1",
    "runtimes": {"openvino": "2022.3"},
}
# Tests of the queue use this workload, since the files make no difference to them.
_WORKLOAD = {
    "model": {"name": "unnamed"},
    "precision": "fp32",
    "input_names": ["input"],
    "batched_inputs": ["input"],
    "files": [{"path": path, "sha256": "0" * 64, "size_bytes": 1} for path in ("model/m", "i")],
    "inputs_path": "i",
    "model_path": "model/m",
}


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def prepare():
    for pk in Workload.objects.values_list("pk", flat=True):
        tasks.prepare_workload(pk)


def skip_preparing():
    """Marks every workload as ready, with made-up files."""
    for workload in Workload.objects.all():
        workload.state, workload.document = "ready", _WORKLOAD | {"batch": workload.batch or 1}
        workload.save()


def let_leases_lapse():
    Attempt.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    tasks.expire_leases()


class Caller:
    def __init__(self, client, name, **kind):
        self.client, self.name = client, name
        self.headers = {"Authorization": f"Token {issue_token(name, **kind)[1]}"}

    def call(self, route, sent=None, expect=200, method="POST"):
        response = self.client.generic(
            method, f"/api/v1/{route}", json.dumps(sent), "application/json", headers=self.headers
        )
        assert response.status_code == expect, response.content
        return response.json() if response.content else None

    def get(self, route, expect=200):
        return self.call(route, expect=expect, method="GET")


class Staff(Caller):
    def __init__(self, client):
        super().__init__(client, "boss", is_staff=True)

    def upload(self, content, name="tiny", expect=201, filename="tiny.onnx", **fields):
        """Publishes a new name unless `private` is given, so that visitors can read it."""
        file = SimpleUploadedFile(filename, content)
        sent = {"name": name, "file": file, "private": "false", **fields}
        response = self.client.post("/api/v1/models/", sent, headers=self.headers)
        assert response.status_code == expect, response.content
        return response.json()

    def sweep(self, model="resnet18", expect=201, **fields):
        return self.call("sweeps/", {"model": model, **fields}, expect)

    def jobs(self):
        return self.get("jobs/")["results"][::-1]

    def states(self):
        return [job["state"] for job in self.jobs()]


class Agent(Caller):
    def announce(self, *devices, expect=200, **fields):
        about = {"schema_version": 1, "runner_version": "0.1.0", "machine": "box", **fields}
        self.call("runners/announce/", about | {"devices": devices or [CPU]}, expect)
        return self

    def offer(self, agent="first", attempt=None, expect=200, **fields):
        claim = {"machine": "box", "agent": agent, "attempt": attempt or str(uuid.uuid4())}
        return self.call("jobs/claim/", claim | fields, expect)

    def claim(self, *arguments):
        return self.offer(*arguments)["job"]

    def beat(self, job, expect=200):
        beat = {"stage": "timing", "done": 1, "total": 4}
        return self.call(f"attempts/{job['attempt']}/heartbeat/", beat, expect)

    def release(self, job, outcome, reason="The disk is full.", expect=200):
        self.call(
            f"attempts/{job['attempt']}/release/", {"outcome": outcome, "reason": reason}, expect
        )

    def answer(self, job, expect=201, **fields):
        workload = job["workload"]
        about = {"model": workload["model"], "hardware": "Test CPU", "batch": workload["batch"]}
        sent = document(**about, attempt=job["attempt"], **FROM_OUR_RUNNER, **fields)
        self.call("results/", sent, expect)
        return sent
