"""Sets up a small chart to take snapshots of. Its figures and prices are made up."""

import io
import json
from zipfile import ZipFile

from django.test import Client

from benchmarks_site.snapshots import bundle, tasks
from benchmarks_site.snapshots.models import Snapshot
from tests.support.callers import send, with_token
from tests.support.documents import FROM_OUR_RUNNER, document

FAST, SLOW, UNPRICED = (f"00000000-0000-4000-8000-00000000000{n}" for n in (1, 2, 3))


class Lab:
    def __init__(self):
        self.client = with_token("lab", is_staff=True)

    def send(self, route, body, expect=(200, 201), **query):
        reply = send(self.client, route, body, **query)
        assert reply.status_code in expect, reply.content
        return reply.json()

    def upload(self, hardware, samples_ms, **fields):
        sent = document(model="net_1", hardware=hardware, samples_ms=samples_ms, **fields)
        self.send("results", sent, public="true")
        return sent["id"]

    def price(self, hardware, usd, date="2025-01-01"):
        price = {"kind": "rent", "usd": usd, "date": date, "source": "a quote"}
        self.send("prices", {"hardware": hardware, **price})

    def fill(self):
        then = {"measured_at": "2025-01-02T00:00:00Z"}
        self.upload("Box_é & #1", [1.25, 1.75], id=FAST, **FROM_OUR_RUNNER, **then)
        self.upload("Slow box", [7.0, 9.0], id=SLOW, **then)
        self.upload("Unpriced box", [5.0], id=UNPRICED, **then)
        self.price("Box_é & #1", 2)
        self.price("Slow box", 0.25)
        return self

    def cite(self, title="Figure 1", **query):
        return self.send("snapshots", {"title": title, "query": {"model": "net_1", **query}})


def build_bundles():
    """Builds every bundle here, because a worker thread could not see the test's transaction."""
    for snapshot in Snapshot.objects.all():
        tasks.build_bundle(snapshot.pk)


def skip_drawing(monkeypatch):
    """Replaces each figure with its data as JSON, for tests that don't look at the picture."""
    monkeypatch.setattr(bundle, "draw_figure", lambda data, format: json.dumps(data).encode())


def download(url, client=None):
    """Returns a stored file, which must come as it is even to a client that accepts gzip."""
    reply = (client or Client()).get(url, headers={"Accept-Encoding": "gzip"})
    assert reply.status_code == 200, reply.content
    content = b"".join(reply)
    assert int(reply["Content-Length"]) == len(content) and reply["Content-Encoding"] != "gzip"
    return content


def unzipped(content):
    with ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
