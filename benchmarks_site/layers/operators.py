"""What a layer's operator and shape say about it. Other tools' spellings count too."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from runners.protocol.result import Layer

_SYNONYMS = {
    "convolution": "conv",
    "conv2d": "conv",
    "fusedconv": "conv",
    "qlinearconv": "conv",
    "convinteger": "conv",
    "depthwiseconv2d": "conv",
    "deconvolution": "convtranspose",
    "gemm": "matmul",
    "fusedgemm": "matmul",
    "fusedmatmul": "matmul",
    "qlinearmatmul": "matmul",
    "matmulinteger": "matmul",
    "fullyconnected": "matmul",
    "innerproduct": "matmul",
    "batchnorm": "batchnormalization",
}
_PRODUCTS = {"conv", "convtranspose", "matmul", "einsum"}
# Each output element needs only the same element of the inputs, so they can be fused.
_ELEMENTWISE = {
    *("relu", "leakyrelu", "prelu", "clip", "sigmoid", "hardsigmoid", "hardswish", "tanh", "elu"),
    *("gelu", "erf", "mish", "softplus", "batchnormalization", "add", "sum", "sub", "mul", "div"),
    *("pow", "sqrt", "exp", "neg"),
}
# These usually give a tensor a new shape without touching it.
_VIEWS = {"reshape", "flatten", "squeeze", "unsqueeze", "identity", "dropout"}
_ROLES = {
    **dict.fromkeys(("transpose", "reorder", "reorderinput", "reorderoutput"), "layout"),
    **dict.fromkeys(("cast", "convert", "quantizelinear", "dequantizelinear"), "cast"),
    **dict.fromkeys(("memcpyfromhost", "memcpytohost"), "copy"),
}
_LEADING_DIMENSION = re.compile(r"(?<![\dx])\d+(?=x)")


def family(op: str | None) -> str | None:
    plain = (op or "").lower().replace("_", "")
    return _SYNONYMS.get(plain, plain) or None


def is_product(op: str | None) -> bool:
    return family(op) in _PRODUCTS


def is_view(op: str | None) -> bool:
    return family(op) in _VIEWS


def is_elementwise(layer: Layer) -> bool:
    ops = {family(op) for op in (layer.op, *layer.source_ops)}
    return ops <= _ELEMENTWISE and role(layer) == "compute"


def role(layer: Layer) -> str:
    return layer.role or _ROLES.get(family(layer.op) or "", "compute")


class Shape(NamedTuple):
    """The parts of `1x3x224x224 * 64x3x7x7 /2 -> 1x64x112x112`, without the batch."""

    reads: str
    weights: str
    writes: str

    @property
    def window(self) -> str:
        """A convolution's kernel size, and whether it is grouped."""
        sizes = re.match(r"\d+x\d+x([\dx]+)", self.weights)
        return (sizes[1] if sizes else "") + ("g" if "g" in self.weights else "")


def read_shape(text: str | None) -> Shape | None:
    if not text:
        return None
    inputs, _, writes = text.partition("->")
    reads, _, weights = inputs.partition("*")
    reads, writes = (_LEADING_DIMENSION.sub("N", part.strip()) for part in (reads, writes))
    return Shape(reads, weights.strip(), writes)


def has_wiring(layers: Sequence[Layer]) -> bool:
    return any(layer.after for layer in layers)


def fusable_into(layers: Sequence[Layer]) -> dict[int, int]:
    """For each such layer's index, that of the product or element-wise layer that only it reads.

    In a profile that does not say what reads what, each is taken to read the one before.
    """
    wired = has_wiring(layers)
    sources = [
        {i for i in (layer.after if wired else [index - 1]) if 0 <= i < index}
        for index, layer in enumerate(layers)
    ]
    readers = Counter(source for found in sources for source in found)
    elementwise = list(map(is_elementwise, layers))
    hosts = {}
    for index, layer in enumerate(layers):
        fitting = [
            source
            for source in (sources[index] if elementwise[index] else ())
            if readers[source] == 1
            and layers[source].place == layer.place
            and (elementwise[source] or is_product(layers[source].op))
        ]
        if fitting:
            hosts[index] = max(fitting)
    return hosts
