"""Follows a tuning record that goes missing on the device to the finding on the site."""

import pytest

from runners.benchmark.effort import EFFORTS, Effort
from runners.worker.timing import Budget
from tests.formats.graphs import model_of, node, value, weight
from tests.support import warm

pytestmark = pytest.mark.django_db


def network():
    """Returns three convolutions. The second is not the largest, so only tuning singles it out."""
    nodes, weights, last = [], [], "input"
    for number, (outputs, inputs) in enumerate([(32, 32), (48, 32), (64, 48)], 1):
        conv, relu = f"conv{number}", f"relu{number}"
        weights.append(weight(f"w{number}", outputs, inputs, 3, 3))
        nodes.append(node("Conv", [last, f"w{number}"], [conv], name=conv, pads=[1] * 4))
        nodes.append(node("Relu", [conv], [relu], name=relu))
        last = relu
    nodes.append(node("GlobalAveragePool", [last], ["pooled"], name="pool"))
    nodes.append(node("Flatten", ["pooled"], ["flat"], name="flatten"))
    return model_of(nodes, [value("input", [1, 32, 16, 16])], [value("flat", [1, 64])], weights)


@pytest.fixture
def profile(run, warm_workers, monkeypatch):
    monkeypatch.setitem(EFFORTS, "standard", Effort("standard", 1, Budget(0, 0, 15, 5, 15)))

    def call(*flags):
        tvm = ["--runtime", "tvm", "--python", f"tvm={warm.python('tvm')}", "--threads", 1]
        code, results, printed = run(network(), *tvm, "--tune", 1, "--profile", *flags)
        assert code == 0, printed
        return results[0]

    return call


def untuned(result):
    return [layer["source_nodes"] for layer in result["layers"] if not layer["tuned"]]


def test_a_convolution_that_lost_its_records_is_the_top_finding_until_it_is_tuned_again(
    profile, post, get, tmp_path
):
    def findings(result):
        post(result)
        return get(f"results/{result['id']}/layers")["findings"]

    tuned = profile()
    (victim,) = (layer for layer in tuned["layers"] if "conv2" in layer["source_nodes"])
    assert untuned(tuned) == [] and len(tuned["layers"]) == tuned["fusion"]["kernels"]
    peaks = tuned["profile"]["peaks"]
    assert peaks["gflop_per_s"] > 0 and peaks["gb_per_s"] > 0 and "1 thread" in peaks["method"]
    (records,) = (tmp_path / "home").rglob(victim["implementation"].split()[-1])
    records.unlink()
    others = {path: path.read_text() for path in records.parent.glob("*.jsonl")}

    harmed = profile("--option", "tvm:search=off")
    assert untuned(harmed) == [["conv2", "relu2"]] and not records.exists()
    assert any("leave out --option tvm:search=off" in note for note in harmed["notes"])
    top = findings(harmed)[0]
    assert (top["kind"], top["layers"]) == ("untuned", [victim["name"]])
    assert top["source_nodes"] == ["conv2", "relu2"]

    healed = profile()
    assert untuned(healed) == [] and records.exists()
    assert {path: path.read_text() for path in others} == others
    assert "untuned" not in [finding["kind"] for finding in findings(healed)]


def test_stored_trials_cannot_be_asked_for_without_a_budget(run):
    code, results, printed = run(
        network(), "--runtime", "tvm", "--tune", 0, "--option", "tvm:search=off"
    )
    assert code != 0 and not results and "needs --tune" in printed.err
