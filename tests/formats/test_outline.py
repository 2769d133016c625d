import json

import pytest

from runners.formats.onnx.outline import make_outline
from runners.formats.onnx.skeleton import make_skeleton
from runners.formats.onnx.zoo.architectures import googlenet
from runners.protocol.outline import Outline, Work
from tests.formats.graphs import model_of, node, tiny_cnn, tiny_text_model, value


def outline_of(model, **shapes):
    return make_outline(make_skeleton(model, None), shapes)


def test_googlenets_convolutions_come_to_what_intels_profiler_prints():
    model = googlenet()
    outline = outline_of(model, **{model.graph.input[0].name: (1, 3, 224, 224)})
    for name, mflops in (("conv1/7x7_s2", 236.028), ("conv2/3x3", 693.633)):
        conv = outline.by_name[name]
        with_relu = [conv, *outline.readers[conv.outputs[0]]]
        assert outline.work_of(with_relu).flops / 1e6 == pytest.approx(mflops, abs=5e-4)


def test_fusing_saves_the_traffic_between_nodes():
    outline = outline_of(tiny_cnn(), input=(2, 3, 8, 8))
    conv, relu = outline.nodes[:2]
    weight_bytes, input_bytes, output_bytes = 4 * (108 + 4), 4 * 2 * 192, 4 * 2 * 256
    fused = Work(2 * 2 * 256 * 27, weight_bytes + input_bytes + output_bytes, weight_bytes)
    assert outline.work_of([conv, relu]) == outline.work_of([conv]) == fused
    assert outline.work_of([relu]) == Work(2 * 256, 2 * output_bytes, 0)
    assert outline.work_of([conv], float_bits=16).moved_bytes == fused.moved_bytes // 2


def test_a_lookup_reads_only_the_rows_that_it_picks():
    shapes = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 4))
    outline = outline_of(tiny_text_model(), **shapes)
    assert outline.work_of(outline.nodes[:1]) == Work(0, 4 * 8 + 2 * 4 * 8 * 4, 50 * 8 * 4)
    assert len(outline.by_name) == len(outline.nodes)
    assert Outline.from_json(json.loads(json.dumps(outline.to_json()))) == outline


def test_an_unknown_operators_work_is_unknown_and_not_zero():
    nodes = [node("Relu", ["x"], ["y"]), node("Mystery", ["y"], ["z"], domain="example")]
    outline = outline_of(model_of(nodes, [value("x", [1, 8])], [value("z", None)]), x=(1, 8))
    assert outline.work_of(outline.nodes) == Work(None, None, 0)
