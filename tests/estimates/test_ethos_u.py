import csv

import pytest

from bench.tflite import write_tflite
from benchmarks_site.estimates.ethos_u.report import MEASURED_ERROR
from tests.formats.outlines import chain, chain_model, conv
from tests.support.documents import document

pytestmark = pytest.mark.django_db

PAGE = "/models/tiny/ethos-u/"


def test_the_page_and_the_api_say_which_layers_become_transfer_bound(client, staff, get):
    model = chain_model((1, 32, 32, 32), conv(32, 3, name="<b>first"), "Relu", "Sin")
    staff.upload(model.SerializeToString())

    usual = get("ethos-u", model="tiny", preset="u55-high-end")
    assert usual["origin"] == "estimated" and usual["error"]["median"] == MEASURED_ERROR.median
    assert usual["totals"] == usual["totals_in_preset"] and usual["unknown_layers"] == 1
    query = {"preset": "u55-high-end", "weight_buffering": "off", "external_read_latency_cycles": 0}
    changed = get("ethos-u", model="tiny", **query)
    assert changed["system"]["external"] == usual["system"]["external"] | {"read_latency_cycles": 0}
    assert changed["totals_in_preset"] == usual["totals"]
    first, sine = csv.DictReader(get("ethos-u", model="tiny", format="csv", **query).splitlines())
    assert (first["limit"], first["limit_in_preset"], sine["cycles"]) == ("external", "compute", "")

    text = client.get(PAGE, query).text
    assert "1 layer became transfer-bound" in text and "<b>first" not in text
    assert "at least" in text and "1 layer is unknown" in text
    assert f"{changed['totals']['waiting_share']:.1%} of that waiting" in text
    assert f"a median of {MEASURED_ERROR.median:.0%}" in text and "nothing has run" in text
    assert "Sin" not in client.get(PAGE, query | {"show": "changed"}).text
    by_cycles = client.get(PAGE, {"sort": "cycles", "page": 9})
    assert 'value="3.75"' in by_cycles.text
    assert PAGE in client.get("/models/tiny/").text
    assert client.get(PAGE, {"shapes": "absent=1x2"}).status_code == 400


@pytest.mark.parametrize(
    "query",
    [
        {"preset": "u99"},
        {"sram_bytes_per_cycle": "0"},
        {"external_bytes_per_cycle": "nan"},
        {"external_burst_bytes": "1.5"},
        {"sram_read_latency_cycles": "-1"},
        {"weight_buffering": "maybe"},
        {"external_burst": "64"},
    ],
)
def test_a_bad_value_is_named(client, get, query):
    (name,) = query
    assert get("ethos-u", 400, model="resnet50", **query)["detail"].startswith(f"{name}:")
    page = client.get("/models/resnet50/ethos-u/", query)
    assert page.status_code == 400 and f"<code>{name}</code>" in page.text


def test_a_model_without_a_file_has_no_estimate_and_says_why(client, post, get):
    post(document(model={"name": "tiny"}))
    reason = get("ethos-u", 400, model="tiny")["detail"]
    assert reason.startswith("model:") and "There is no estimate" in client.get(PAGE).text
    assert get("ethos-u", 400)["detail"] == "model: This field is required."


def test_velas_result_is_stored_as_an_estimate_and_kept_off_the_chart(
    client, run, stored, get, tmp_path
):
    path = write_tflite(chain((1, 3, 16, 16), conv(16, 3), "Sin"), tmp_path / "tiny.tflite")
    _, (sent,), _ = run(str(path), "--runtime", "vela")

    detail = stored(sent)

    assert (detail["origin"], detail["status"]) == ("estimated", "ok")
    assert detail["latency_mean_ms"] == sent["latency_mean_ms"]
    assert [layer.get("time_ms") is None for layer in detail["layers"]] == [False, True]
    (left_out,) = get("pareto", model="tiny")["excluded"]
    assert "estimate" in left_out["reason"]
    assert "lower bound" in client.get(f"/results/{detail['id']}/").text
