"""Calls a real site as a person with a staff token, and as agents that time nothing."""

import hashlib
import json
import uuid
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from django.core.files.base import ContentFile
from django.test.client import BOUNDARY, MULTIPART_CONTENT, encode_multipart

from tests.formats import graphs
from tests.support.documents import document
from tests.support.processes import wait_for


class Caller:
    def __init__(self, url, token):
        self.url, self.token = url, token

    def call(self, path, body=None, content_type="application/json"):
        headers = {"Authorization": f"Token {self.token}", "Content-Type": content_type}
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=120)) as connection:
            connection.request("POST" if body else "GET", f"/api/v1/{path}", body, headers)
            reply = connection.getresponse()
            content = reply.read()
        assert reply.status in (200, 201, 202), f"{path}: {reply.status} {content}"
        return content

    def get(self, path):
        return json.loads(self.call(path))

    def post(self, path, body):
        return json.loads(self.call(path, json.dumps(body)))


class Person(Caller):
    def upload(self, name, seed=0):
        file = ContentFile(graphs.tiny_cnn(seed=seed).SerializeToString(), "tiny.onnx")
        form = encode_multipart(BOUNDARY, {"name": name, "file": file, "private": "false"})
        return json.loads(self.call("models/", form, MULTIPART_CONTENT))

    def wait_until_inspected(self, upload):
        def state():
            return self.get(f"models/{upload['id']}/")["state"]

        wait_for(lambda: state() != "pending", "the inspection")
        assert state() == "ready"

    def sweep(self, model, batches, agents):
        """Returns the ids of its jobs, which are for these agents' devices only."""
        machines = {agent.runner for agent in agents}
        runners = [row for row in self.get("runners/")["results"] if row["name"] in machines]
        devices = [device["id"] for row in runners for device in row["devices"]]
        asked = {"model": model, "batches": batches, "effort": "quick", "devices": devices}
        return [job["id"] for job in self.post("sweeps/", asked)["jobs"]]

    def outcomes(self, ids):
        jobs = {job["id"]: job for job in self.get("jobs/?page_size=1000")["results"]}
        return [(jobs[pk]["state"], jobs[pk]["attempts"]) for pk in ids]


class LightAgent(Caller):
    """Speaks the agent's protocol, but uploads made-up results."""

    def __init__(self, url, token):
        super().__init__(url, token)
        self.name = str(uuid.uuid4())
        device = {"kind": "cpu", "index": 0, "hardware_name": "Made-up board", "fingerprint": "f"}
        device["runtimes"] = {"onnxruntime": "1.32.0"}
        hello = {"schema_version": 1, "runner_version": "0.1.0", "machine": "m"}
        self.runner = self.post("runners/announce/", hello | {"devices": [device]})["runner"]

    def ask(self):
        claim = {"machine": "m", "agent": self.name, "attempt": str(uuid.uuid4())}
        return self.post("jobs/claim/", claim)

    def claim(self):
        return wait_for(lambda: self.ask()["job"], "a job")

    def fetch(self, job):
        assert job["workload"]["files"]
        for file in job["workload"]["files"]:
            content = self.call(f"files/{file['sha256']}/")
            assert hashlib.sha256(content).hexdigest() == file["sha256"]

    def finish(self, job):
        assert self.post(f"attempts/{job['attempt']}/heartbeat/", {"stage": "timing"})["proceed"]
        model, batch = job["workload"]["model"]["name"], job["workload"]["batch"]
        result = document(model=model, hardware="Made-up board", batch=batch)
        self.post("results/", result | {"attempt": job["attempt"]})

    def do_one(self):
        self.fetch(job := self.claim())
        self.finish(job)
        return job["id"]
