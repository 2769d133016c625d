import re

import pytest

from tests.support.documents import document
from tests.support.profiles import conv, profiled, relu

pytestmark = pytest.mark.django_db

MARKUP = "<script>alert(1)</script>"
TEXTS = dict.fromkeys(("name", "op", "shape", "place", "implementation"), MARKUP)
ODD = {
    "markup": [conv(**TEXTS, source_nodes=[MARKUP], tuned=False), relu(MARKUP, place="CPU")],
    "zeros": [conv("", 0, 0, moved_bytes=0, compute_cycles=0, transfer_cycles=0)] * 6,
    "nulls": [{"name": "bare"}] * 6,
    "wiring": [conv("conv", after=[5, -1, 0]), relu("act", after=[10**18, 1, 0, 0])],
    "duplicates": [conv("same"), relu("same")] * 4,
    "extremes": [
        conv("layer", time_ms, mflops, moved_bytes=size, bandwidth_mb_s=rate, tuned=time_ms < 1)
        for time_ms in (5e-324, 1e-9, 1e12)
        for mflops, size, rate in ((5e-324, 2**63 - 1, None), (1e12, 1, 1e-9), (1e-9, 1, 1e12))
    ],
}


@pytest.mark.parametrize("layers", ODD.values(), ids=ODD)
def test_odd_layers_give_sound_pages(post, client, layers):
    odd, usual = profiled(layers, samples_ms=[1]), profiled([conv("conv"), relu("act")])
    post([odd, usual])
    pairs = [(odd, usual), (usual, odd), (odd, odd)]
    paths = [
        f"/results/{odd['id']}/layers/",
        *(f"/compare/?a={a['id']}&b={b['id']}" for a, b in pairs),
    ]
    for path in paths:
        reply = client.get(path)
        assert reply.status_code == 200 and MARKUP not in reply.text
        assert not re.search(r"\b(nan|inf|NaN|Infinity|None)\b(?! of)", reply.text)


def test_the_table_sorts_across_its_pages_with_unknown_last(post, client):
    post(sent := profiled([{"name": "bare"}, *(conv(f"c{n}", n) for n in range(1, 202))]))

    def positions(**query):
        page = client.get(f"/results/{sent['id']}/layers/", query).text
        return list(map(int, re.findall(r'id="layer-(\d+)"', page)))

    assert positions(sort="nonsense")[:2] == [1, 2]
    assert positions(sort="-time_ms", page=2) == [2, 1]
    assert positions(sort="time_ms", page=2) == [202, 1]


def test_launch_times_are_headed_as_such_and_not_plotted(post, client):
    post(sent := profiled([conv("conv")], clock="host"))
    page = client.get(f"/results/{sent['id']}/layers/").text
    assert "Launch, ms" in page and "Time, ms" not in page and "<svg" not in page


def test_a_result_without_a_profile_leads_to_the_command_and_a_sweep(post, client):
    post(sent := document())
    path = f"/results/{sent['id']}/layers/"
    assert path in client.get(f"/results/{sent['id']}/").text
    page = client.get(path).text
    assert "run resnet50 --runtime onnxruntime --precision fp32 --batch 1 --profile" in page
    assert "/sweeps/new/?model=resnet50" in page


def test_a_layer_at_either_peak_is_drawn_on_that_roof(post, client):
    post(sent := profiled([conv("at_flat", 1), relu("at_slope", 0.16)]))
    page = client.get(f"/results/{sent['id']}/layers/").text
    flat, slope = (
        list(map(float, re.findall(r"([\d.]+)%", line)))
        for line in re.findall(r'<line class="roof"[^>]*', page)
    )
    (_, flat_y), (x, y) = (map(float, p) for p in re.findall(r'cx="(.+?)%" cy="(.+?)%"', page))
    x1, y1, x2, y2 = slope
    assert flat_y == flat[1] == flat[3] and [x2, y2] == flat[:2]
    assert y == pytest.approx(y1 + (x - x1) * (y2 - y1) / (x2 - x1), abs=0.05)
