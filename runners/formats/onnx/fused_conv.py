"""Rewrites convolution, bias and ReLU as FusedConv nodes, which cuDNN runs as one kernel.

Recent releases of ONNX Runtime use that kernel only for nodes that are in the graph already.
"""

from __future__ import annotations

from collections import Counter

import onnx
from onnx import helper

from runners.formats.onnx.graph import attribute, names_read, operator

_DOMAIN = "com.microsoft"


def _can_fuse_add(conv: onnx.NodeProto, rank: int) -> bool:
    """Returns whether an Add can be fused into this convolution.

    On CUDA, other convolutions get a padded output, which the summand then doesn't match.
    """
    pads = list(attribute(conv, "pads", []))
    is_symmetric = pads[: len(pads) // 2] == pads[len(pads) // 2 :]
    return rank in (4, 5) and is_symmetric and "SAME" not in str(attribute(conv, "auto_pad", ""))


def insert_fused_convs(
    model: onnx.ModelProto, shapes: dict[str, tuple[int | None, ...] | None]
) -> int:
    """Fuses Conv→Relu and Conv→Add→Relu in place, and returns how many.

    Batch normalisation must have been folded. `shapes` holds the fp32 tensors.
    """
    graph = model.graph
    reader_counts = Counter(name for node in graph.node for name in names_read(node))
    reader_counts.update(output.name for output in graph.output)
    producers = {node.output[0]: node for node in graph.node if node.output}

    def exclusive_producer(name: str, op: str) -> onnx.NodeProto | None:
        """Returns the tensor's producer, if it has this operator and the tensor has one reader."""
        node = producers.get(name)
        return node if node and operator(node) == op and reader_counts[name] == 1 else None

    def fusable_conv(name: str) -> onnx.NodeProto | None:
        conv = exclusive_producer(name, "Conv")
        # cuDNN's kernel needs a bias.
        return (
            conv if conv and len(conv.input) == 3 and conv.input[2] and shapes.get(name) else None
        )

    absorbed, count = set(), 0
    for relu in [node for node in graph.node if operator(node) == "Relu"]:
        conv, summand = fusable_conv(relu.input[0]), []
        add = exclusive_producer(relu.input[0], "Add")
        # The kernel can't broadcast what it adds.
        if add and shapes.get(add.input[0]) == shapes.get(add.input[1]):
            side = 0 if fusable_conv(add.input[0]) else 1
            conv, summand = fusable_conv(add.input[side]), [add.input[1 - side]]
            if conv and not _can_fuse_add(conv, len(shapes[add.input[side]] or ())):
                continue
        if conv is None:
            continue
        absorbed.update([conv.output[0], relu.input[0]])
        fused = helper.make_node(
            "FusedConv",
            [*conv.input, *summand],
            relu.output,
            conv.name,
            domain=_DOMAIN,
            activation="Relu",
        )
        fused.attribute.extend(conv.attribute)
        # The fused node takes the ReLU's place, where all its inputs have been computed.
        relu.CopyFrom(fused)
        count += 1

    for index in reversed(range(len(graph.node))):
        if absorbed.intersection(graph.node[index].output):
            del graph.node[index]
    del graph.value_info[:]
    if count and all(opset.domain != _DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    return count
