"""Tests the checks that use tensors inside the graph, which the reference run exposes."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from benchmarks_site.jobs.packer.client import PrepareRequest
from benchmarks_site.jobs.packer.tasks import prepare
from runners.agent.timing import PreparedJobModel
from runners.benchmark.effort import EFFORTS
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.preparation import LocalPreparedModel, load_setup
from runners.outputs.comparison import check_outputs
from runners.outputs.rankings import Ranking, read_rankings, write_rankings
from tests.formats.graphs import integers, model_of, node, save, value, weight
from tests.formats.input_dependent import top_k_model

pytestmark = pytest.mark.usefixtures("warm_workers")

SCORES = np.random.default_rng(0).standard_normal((2, 4000))
ROUNDING = np.random.default_rng(1).standard_normal((2, 4000))
BOXES = np.random.default_rng(2).uniform(0, 640, (4000, 4))


def best(scores, count=100):
    return np.argsort(-scores)[:, :count]


def verdict(outputs, reference, ranking, precision="bf16"):
    return check_outputs(outputs, reference, precision, rankings=[ranking]).verdict


@pytest.mark.parametrize(("rounding", "precision"), [(5e-4, "fp32"), (0.03, "bf16")])
@pytest.mark.parametrize("returned", [lambda at: [at], lambda at: [BOXES[at][None], at[None] % 80]])
def test_ties_among_scores_that_are_not_returned_may_change_places(returned, rounding, precision):
    outputs, reference = returned(best(SCORES + rounding * ROUNDING)), returned(best(SCORES))
    assert check_outputs(outputs, reference, precision).verdict == "fail"
    assert verdict(outputs, reference, Ranking(SCORES, best(SCORES), 1), precision) == "pass"


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda at: at[:, ::-1], id="worst first"),
        pytest.param(lambda at: at[::-1], id="another image's"),
        pytest.param(lambda at: at[:, [0] * 100], id="one repeated"),
        pytest.param(lambda at: at + (np.arange(100) < 20), id="best ones lost"),
    ],
)
@pytest.mark.parametrize("returned", [lambda at: [at], lambda at: [BOXES[at]]])
def test_damage_to_such_a_ranking_fails(returned, damage):
    picks = best(SCORES)
    assert verdict(returned(damage(picks)), returned(picks), Ranking(SCORES, picks, 1)) == "fail"


@pytest.mark.parametrize(
    ("scores", "pick", "expected"),
    [
        ([1, 5, 4.99, 0], 2, "pass"),
        ([1, 5, 4.99, 0], 0, "fail"),
        ([1, 5, 4.99, 0], 9, "fail"),
        ([101, 105, 102, 100], 2, "fail"),
        ([-1e9, 5, 3, -np.inf], 2, "fail"),
    ],
)
def test_an_argmax_alone_may_pick_only_a_class_that_ties(scores, pick, expected):
    ranking = Ranking(np.array([scores], float), np.array([[1]]), 1)
    assert verdict([np.array([pick])], [np.array([1])], ranking) == expected


def test_the_reference_exposes_rankings_on_any_axis_with_external_weights(tmp_path):
    nodes = [
        node("MatMul", ["x", "w"], ["scores"]),
        node("TopK", ["scores", "k"], ["unused", "top"]),
        node("ArgMin", ["scores"], ["lowest"], axis=1, keepdims=0),
    ]
    outputs = [value(name, None, TensorProto.INT64) for name in ("top", "lowest")]
    weights = [weight("w", 16, 500), integers("k", [5])]
    model = model_of(nodes, [value("x", [1, 3, 16])], outputs, weights)
    onnx.save(model, tmp_path / "ranker.onnx", save_as_external_data=True)
    setup = load_setup(
        str(tmp_path / "ranker.onnx"),
        effort=EFFORTS["quick"],
        interpreters=Interpreters(),
        folder=tmp_path / "work",
    )
    preparation = LocalPreparedModel(setup)
    reference = preparation.reference(preparation.workload(1))
    write_rankings(tmp_path / "rankings.npz", reference.rankings)
    lowest, top = read_rankings(tmp_path / "rankings.npz")
    assert np.array_equal(top.picks, reference.outputs[0])
    assert np.array_equal(top.picks[..., 0], top.scores.argmax(top.axis))
    assert np.array_equal(lowest.scores.argmax(lowest.axis), reference.outputs[1])


def padding_detector():
    """Keeps boxes that score over 10, after a first stage that keeps any, and always returns 3."""
    nodes = [
        node("NonMaxSuppression", ["boxes", "scores", "most"], ["proposals"]),
        node("Size", ["proposals"], ["count"]),
        node("NonMaxSuppression", ["boxes", "scores", "count", "overlap", "limit"], ["kept"]),
        node("Gather", ["kept", "column"], ["found"], axis=1),
        node("Concat", ["found", "spare"], ["padded"], axis=0),
        node("Gather", ["padded", "spare"], ["three"]),
        node("Gather", ["boxes", "three"], ["detections"], axis=1),
    ]
    floats = {"overlap": 0.5, "limit": 10}
    weights = [numpy_helper.from_array(np.float32(n), name) for name, n in floats.items()]
    weights += [weight("boxes", 1, 20, 4), integers("most", 5), integers("column", 2)]
    weights.append(integers("spare", [0, 1, 2]))
    return model_of(nodes, [value("scores", [1, 1, 20])], [value("detections", None)], weights)


def selecting_model(*then):
    """Selects the positions of the values over 10, which seeded data does not reach."""
    nodes = [node("Greater", ["x", "limit"], ["high"]), node("NonZero", ["high"], ["found"])]
    nodes += [node("Transpose", ["found"], ["positions"]), *then]
    weights = [
        numpy_helper.from_array(np.float32(10), "limit"),
        weight("head", 2, 8),
        weight("body", 16, 8),
    ]
    return model_of(
        nodes, [value("x", [1, 16])], [value("y", None)], [*weights, integers("rows", [0])]
    )


def test_a_sum_does_not_hide_that_a_layer_had_nothing_to_work_on(run, tmp_path):
    keypoints = selecting_model(
        node("Cast", ["positions"], ["points"], to=1),
        node("MatMul", ["points", "head"], ["features"]),
        node("ReduceSum", ["features", "rows"], ["pooled"]),
        node("MatMul", ["x", "body"], ["whole"]),
        node("Add", ["pooled", "whole"], ["y"]),
    )
    _, (result,), _ = run(keypoints)
    assert result["status"] == "invalid" and "selected nothing" in result["reason"]
    np.savez(tmp_path / "bright.npz", x=np.full((1, 16), 20, np.float32))
    assert run(keypoints, "--inputs", tmp_path / "bright.npz")[0] == 0


def test_finding_no_outlier_to_replace_skips_no_work(run):
    cleaner = selecting_model(
        node("GatherND", ["x", "positions"], ["outliers"]),
        node("Sqrt", ["outliers"], ["tamed"]),
        node("ScatterND", ["x", "positions", "tamed"], ["clean"]),
        node("MatMul", ["clean", "body"], ["y"]),
    )
    assert run(cleaner)[0] == 0


def test_padding_that_looks_like_boxes_does_not_hide_that_none_was_kept(run, tmp_path):
    code, (result,), _ = run(padding_detector())
    assert (code, result["status"], result["output_shapes"]) == (1, "invalid", [[1, 3, 4]])
    assert "NonMaxSuppression kept no box" in result["reason"]
    np.savez(tmp_path / "bright.npz", scores=np.arange(20, dtype=np.float32).reshape(1, 1, 20))
    assert run(padding_detector(), "--inputs", tmp_path / "bright.npz")[0] == 0


def test_a_job_takes_the_rankings_to_its_agent(tmp_path):
    path = save(top_k_model(), tmp_path / "model/ranker.onnx")
    sent = prepare(PrepareRequest(str(path), 1, "", "k=5", False, ""), tmp_path).workload
    job = SimpleNamespace(effort="quick", workload=sent)
    supply = PreparedJobModel(job, tmp_path, Interpreters(), heartbeat=None)
    reference = supply.reference(supply.workload(1))
    (ranking,) = reference.rankings
    assert np.array_equal(np.take_along_axis(ranking.scores, ranking.picks, 1), *reference.outputs)
