"""One entry in the table of metrics is all that a new metric needs."""

import csv
import io
import json
import subprocess
import sys

import pytest

from benchmarks_site.results.metrics import Metric
from tests.support.processes import ROOT

# Rows take their fields from the table when they are imported, so this needs a process of its own.
WITH_A_NEW_METRIC = """
import json, os, sys
from benchmarks_site.results.metrics import METRICS, Metric
from tests.support.extending import examples, run_example

(table,) = examples("A metric")
METRICS.extend(run_example(table, Metric=Metric)["METRICS"])

import django
os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
os.environ.pop("TEST_DATABASE_URL", None)
django.setup()
from django.core.management import call_command
from django.test import Client
from benchmarks_site.fleet.tokens import issue_token
from tests.support.documents import document

call_command("migrate", verbosity=0)
client = Client(SERVER_NAME="localhost", headers={"Authorization": "Token " + issue_token("a")[1]})

def upload(**fields):
    sent = document(model="toy", power_w=2, **fields)
    return client.post("/api/v1/results/?public=true", sent, "application/json").json()

def get(path):
    return b"".join(client.get(path)).decode()

result_id = upload(wake_ms=41.5)["results"][0]["id"]
upload(batch=2)
chart = "?model=toy&cost=joules"
seen = {
    "refusal": upload(wake_ms="soon")["detail"],
    "rows": get("/api/v1/results/?model=toy"),
    "csv": get("/api/v1/results/?model=toy&format=csv"),
    "page": get(f"/results/{result_id}/"),
    "home": get(f"/{chart}&latency=wake"),
    "chart": get(f"/api/v1/pareto/{chart}&latency=wake"),
    "chart_csv": get(f"/api/v1/pareto/{chart}&format=csv"),
    "table": get(f"/api/v1/pareto/{chart}&format=md"),
    "axis_table": get(f"/api/v1/pareto/{chart}&latency=wake&format=md"),
}
with open(sys.argv[1], "w", newline="") as table:
    table.write(seen["csv"].replace(",toy,", ",copy,").replace("id,", "ignored,", 1))
call_command("import_results", sys.argv[1], "--public", stdout=sys.stderr)
print(json.dumps(seen | {"imported": get("/api/v1/results/?model=copy")}))
"""


def test_a_metric_is_added_by_one_entry(tmp_path):
    command = [sys.executable, "-c", WITH_A_NEW_METRIC, tmp_path / "export.csv"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)

    for name in ("rows", "imported"):
        rows = json.loads(seen[name])["results"]
        assert {row["batch"]: row["wake_ms"] for row in rows} == {1: 41.5, 2: None}
    for name in ("csv", "chart_csv"):
        header, *rows = csv.reader(io.StringIO(seen[name]))
        assert header[-1] == "wake_ms" and {row[-1] for row in rows} == {"41.5", ""}
    assert "<dt>Time to wake, ms</dt><dd>41.5</dd>" in seen["page"]
    assert "Time to wake per batch, ms" in seen["home"] and 'value="wake"' in seen["home"]
    chart = json.loads(seen["chart"])
    assert [point["latency_ms"] for point in chart["points"]] == [41.5]
    assert len(chart["excluded"]) == 1
    for name in ("table", "axis_table"):
        assert "Time to wake (ms)" in seen[name] and "41.5" in seen[name]
    assert seen["refusal"].startswith("wake_ms")


def test_only_a_time_can_be_plotted_against_cost():
    with pytest.raises(ValueError, match="tokens_per_s"):
        Metric("tokens_per_s", "Output", "tokens/s", "higher", axis="tokens")
