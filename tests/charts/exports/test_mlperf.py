import csv
import html
import io
import json
import re

import pytest
from django.utils import timezone

from benchmarks_site.imports.storage import import_results
from benchmarks_site.results.mlperf import LEGEND, NOT_VERIFIED
from tests.charts.test_chart import price
from tests.imports.formats.sample_files import SAMPLES, read

ASKED = {"model": "resnet50", "suite": "mlperf", "latency": "p90", "cost": "usd_per_hour"}


@pytest.fixture
def submissions(db):
    log = SAMPLES / "mlperf-summary/single-stream.txt"
    import_results(
        read(SAMPLES / "mlperf-table", log, model="resnet50", hardware="T4")[0], public=True
    )


def test_a_chart_has_one_scenario_and_no_rated_power(submissions, export):
    def points(**query):
        return json.loads(export("json", **ASKED | query))["points"]

    price("NVIDIA T4", "own", 1000)
    owned = points(pricing="own", latency="p99")
    assert [p["latency_ms"] for p in owned] == [0.666494]
    assert "electricity left out" in owned[0]["cost_working"][-1]
    multi = points(pricing="own", latency="p99", mlperf_scenario="MultiStream")
    assert [p["latency_ms"] for p in multi] == [6.5]
    assert "entry 5.1-9001" in multi[0]["footnote"]
    assert [(p["latency_ms"], p["cost"]) for p in points(cost="joules")] == [(3.5, 0.09)]


def test_pages_point_the_way_and_carry_the_same_footnote_as_exports(submissions, client, export):
    home = client.get("/").content.decode()
    link = html.unescape(re.search(r'href="(\?[^"]*=SingleStream[^"]*)"', home)[1])
    page = html.unescape(client.get(f"/{link}").content.decode())
    assert LEGEND not in home
    for text in (page, export("json", **ASKED), export("md", **ASKED)):
        for words in (
            "MLPerf® Inference v3.0 Closed resnet50 SingleStream. Retrieved from",
            f" on {timezone.now().date()}: ",
            "Acme box (2 × NVIDIA T4, available)",
            ". The source gives no result ID",
            "Unverified MLPerf® Inference resnet50 SingleStream (round, division not stated)",
            "Unverified results have not been through",
            "power submissions is not comparable",
            "may not be compatible",
            NOT_VERIFIED,
            LEGEND,
        ):
            assert words in text
    assert LEGEND in client.get("/hardware/nvidia-t4/?model=resnet50").content.decode()
    rows = csv.DictReader(io.StringIO(export("csv", "results", mlperf_scenario="Offline")))
    (offline,) = (row for row in rows if "retrieved=" not in row["options"])
    assert offline["throughput_per_s"] == "900.0" and LEGEND in offline["notes"]
