import csv
import io
import re
from math import fsum

import pytest

from benchmarks_site.catalog.lookup import register_model
from tests.support.documents import document
from tests.support.profiles import conv, profiled, relu

pytestmark = pytest.mark.django_db

GRAPH = {"name": "testnet", "graph_sha256": "a" * 64}


@pytest.fixture
def compare(post, get):
    def both(a, b):
        post([a, b])
        found = get("compare", a=a["id"], b=b["id"])
        for parts in filter(None, (found["waterfall"], found["by_layer"])):
            total_ms = fsum(part["difference_ms"] for part in parts)
            assert total_ms == pytest.approx(found["b_ms"] - found["a_ms"], abs=1e-9)
        return found

    return both


def paired(found):
    return [(p["a_layers"], p["b_layers"], p["paired_by"]) for p in found["pairs"]]


def parts(found):
    return {part["kind"]: round(part["difference_ms"], 6) for part in found["waterfall"]}


def unfused_and_fused():
    unfused = [conv("conv"), relu("bn", op="BatchNormalization"), relu("act"), conv("head")]
    fused = [conv("k0", 1.1, source_nodes=["conv", "bn", "act"]), conv("head")]
    return profiled(unfused, model=GRAPH, options={"fusion": "off"}), profiled(fused, model=GRAPH)


@pytest.mark.parametrize("order", [1, -1])
def test_fusion_off_against_on_says_what_fusing_bought(compare, order):
    found = compare(*unfused_and_fused()[::order])
    assert paired(found)[0] == (*[["conv", "bn", "act"], ["k0"]][::order], "source_nodes")
    assert parts(found) == {"work": 0, "pace": -0.5 * order, "outside_layers": 0}
    summary = found["fusion"]["summary"]
    for said in ("4 kernels into 2", "5.20 MB to 2.00 MB", "0.500 ms less", "took 0.400 ms"):
        assert said in summary


def test_traffic_that_is_unknown_is_said_to_be_left_out(compare):
    unfused, fused = unfused_and_fused()
    unfused["layers"][0]["moved_bytes"] = None
    assert "leaves out 1 unfused and 0 fused" in compare(unfused, fused)["fusion"]["summary"]


def test_kernels_that_fuse_the_same_nodes_differently_are_paired_as_one_group(compare):
    a = [conv("k1", source_nodes=["x", "y"]), conv("k2", source_nodes=["z"])]
    b = [conv("k3", source_nodes=["x"]), conv("k4", source_nodes=["y", "z"])]
    found = compare(profiled(a, model=GRAPH), profiled(b, model=GRAPH))
    assert paired(found) == [(["k1", "k2"], ["k3", "k4"], "source_nodes")]


def test_a_first_layer_that_is_slower_with_less_work_is_put_down_to_its_pace(compare):
    stem = "1x3x224x224 * 64x3x{0}x{0} /2 -> 1x64x112x112"
    deep = "1x64x112x112 * 64x64x3x3 -> 1x64x112x112"
    plain = [conv("conv1", 0.75, 236, shape=stem.format(7)), conv("block")]
    # Its conv1 is not the other's conv1, and its activation is a kernel of its own.
    split = [
        conv("stem", 36.5, 59, shape=stem.format(3), tuned=False),
        relu("stem.relu", 0.5),
        conv("conv1", 3, 925, shape=deep),
        conv("other_name"),
    ]
    found = compare(profiled(plain, model="plain"), profiled(split, model="split"))
    assert paired(found) == [
        (["conv1"], ["stem", "stem.relu"], "position"),
        (["block"], ["other_name"], "shape"),
        ([], ["conv1"], None),
    ]
    assert parts(found) == {"work": -0.5625, "pace": 36.8125, "only_b": 3, "outside_layers": 0}
    said = found["explanation"][1]
    assert "0.250× the arithmetic" in said and "197× as long" in said and "untuned in B" in said


def test_a_larger_batch_is_more_work_at_a_better_pace(compare):
    shape = "8x64x56x56 * 64x64x3x3 -> 8x64x56x56"
    one = profiled([conv("conv", 1)], outside_ms=0)
    eight = profiled([conv("conv", 6, 800, shape=shape)], outside_ms=1, batch=8)
    found = compare(one, eight)
    assert paired(found) == [(["conv"], ["conv"], "source_nodes")]
    assert parts(found) == {"work": 7, "pace": -2, "outside_layers": 1}
    assert "0.875× as long per item" in found["headline"]


def test_a_tools_bare_layers_pair_with_ours_by_their_work(compare):
    ours = [conv("a", mflops=236), conv("b", mflops=26), conv("c", mflops=694)]
    bare = [{"name": "x", "mflops": 236, "time_ms": 5}, {"name": "y", "mflops": 694, "time_ms": 9}]
    found = compare(profiled(ours), profiled(bare, clock=None))
    assert [b_layers for _, b_layers, _ in paired(found)] == [["x"], [], ["y"]]


def test_launch_times_make_no_waterfall(compare):
    found = compare(profiled([conv("conv")]), profiled([conv("conv", 9)], clock="host"))
    assert (found["waterfall"], found["pairs"][0]["b_ms"]) == ([], None)
    assert "launch times" in found["caveats"][0]


def test_results_without_profiles_still_show_their_totals_and_what_differs(compare, client):
    a = document(samples_ms=[8], environment={"driver": "550"})
    b = document(samples_ms=[4], precision="fp16", environment={"driver": "560"})
    found = compare(a, b)
    assert found["headline"] == "B is 2.0× as fast as A: 4.00 ms against 8.00 ms."
    assert found["differences"] == [{"name": "precision", "a": "fp32", "b": "fp16"}]
    assert found["environment_differences"] == [{"name": "driver", "a": "550", "b": "560"}]
    assert "How to profile B" in client.get("/compare/", {"a": a["id"], "b": b["id"]}).text


def test_results_with_only_a_throughput_are_compared_by_it(compare):
    a, b = (document(samples_ms=[], scenario="async", throughput_per_s=n) for n in (100, 300))
    assert "3.0× the throughput of A" in compare(a, b)["headline"]


def test_the_pairs_come_as_csv(post, get):
    post(sent := list(unfused_and_fused()))
    text = get("compare", a=sent[0]["id"], b=sent[1]["id"], format="csv")
    assert next(csv.DictReader(io.StringIO(text)))["a_layers"] == "conv | bn | act"


def test_a_missing_or_wrong_id_is_named(post, get, client):
    post(sent := document())
    assert get("compare", 400, a=sent["id"])["detail"].startswith("b: ")
    assert "'nonsense' is not" in get("compare", 400, a="nonsense", b=sent["id"])["detail"]
    reply = client.get("/compare/", {"a": f"https://site/results/{sent['id']}/", "b": "nonsense"})
    assert reply.status_code == 400 and "nonsense" in reply.text and sent["id"] in reply.text


def test_the_picker_suggests_likely_partners_and_none_that_is_private(post, get, client):
    unfused, fused = unfused_and_fused()
    before = profiled([], model=GRAPH, measured_at="2025-01-01")
    other_runtime = profiled([], model=GRAPH, runtime={"name": "tvm"})
    register_model("hushnet", private=True)
    other_model, private = profiled([], model="othernet"), profiled([], model="hushnet")
    post([unfused, fused, before, other_runtime, other_model, private])
    page = client.get("/compare/", {"a": fused["id"]}).text
    wanted = [(unfused, fused), (before, fused), (fused, other_runtime), (fused, other_model)]
    links = re.findall(r"\?a=([\w-]+)&amp;b=([\w-]+)", page)
    assert links == [(a["id"], b["id"]) for a, b in wanted]
    query = {"a": fused["id"], "b": private["id"]}
    get("compare", 404, **query)
    assert "hushnet" not in page + client.get("/compare/", query).text
