"""Reads an ONNX file's inputs and outputs without the onnx package, which old boards lack.

The field numbers are those of onnx.proto.
"""

from typing import Dict, List, NamedTuple, Tuple

from runners.worker.protobuf import Message, open_graph

_DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
}


class Tensor(NamedTuple):
    name: str
    dtype: str
    dynamic: bool


class Signature(NamedTuple):
    inputs: List[Tensor]
    outputs: List[Tensor]
    producers: Dict[str, Tuple[str, int]]  # a tensor's node, and which of its outputs it is


def _tensor(value_info: Message) -> Tensor:
    tensor_type = value_info.child(2).child(1)
    # Some exporters write a free size as -1, which reads as a very large number.
    fixed = [0 < size.number(1) < 2**63 for size in tensor_type.child(2).children(1)]
    dtype = _DTYPES.get(tensor_type.number(1), "float32")
    return Tensor(value_info.texts(1)[0], dtype, dynamic=not all(fixed))


def read_signature(path: str) -> Signature:
    with open_graph(path) as graph:
        weights = {name for weight in graph.children(5) for name in weight.texts(8)}
        return Signature(
            inputs=[item for item in map(_tensor, graph.children(11)) if item.name not in weights],
            outputs=[_tensor(item) for item in graph.children(12)],
            producers={
                output: ("".join(node.texts(3)), port)
                for node in graph.children(1)
                for port, output in enumerate(node.texts(2))
            },
        )
