"""Reads an ONNX file without the onnx package, which old boards lack.

The field numbers are those of onnx.proto.
"""

import contextlib
import mmap
from pathlib import Path
from typing import Dict, Iterator, List, NamedTuple, Tuple

Span = Tuple[int, int]

_FIXED_BYTES = {1: 8, 5: 4}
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


class Message:
    """One protobuf message. Weights are stepped over, so they are never read from disk."""

    def __init__(self, data: mmap.mmap, span: Span) -> None:
        self.data, self.span = data, span

    def _varint(self, at: int) -> Tuple[int, int]:
        value = shift = 0
        while True:
            byte = self.data[at]
            value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
            if byte < 0x80:
                return value, at

    def _spans(self, field: int) -> Iterator[Span]:
        at, end = self.span
        while at < end:
            key, start = self._varint(at)
            if key & 7 == 0:
                at = self._varint(start)[1]
            elif key & 7 == 2:
                size_bytes, start = self._varint(start)
                at = start + size_bytes
            else:
                at = start + _FIXED_BYTES[key & 7]
            if key >> 3 == field:
                yield start, at

    def children(self, field: int) -> List["Message"]:
        return [Message(self.data, span) for span in self._spans(field)]

    def child(self, field: int) -> "Message":
        return Message(self.data, next(self._spans(field), (0, 0)))

    def texts(self, field: int) -> List[str]:
        return [self.data[start:end].decode() for start, end in self._spans(field)]

    def number(self, field: int) -> int:
        return next((self._varint(start)[0] for start, _ in self._spans(field)), 0)


@contextlib.contextmanager
def open_graph(path: str) -> Iterator[Message]:
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        yield Message(data, (0, len(data))).child(7)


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
