"""Which element-wise layers could have been part of the kernel before them."""

from collections import Counter
from collections.abc import Sequence

from benchmarks_site.analysis.layers import operators
from runners.protocol import Layer


def is_wired(layers: Sequence[Layer]) -> bool:
    return any(layer.after for layer in layers)


def fusable_into(layers: Sequence[Layer]) -> dict[int, int]:
    """For each such layer's index, that of the product or element-wise layer that only it reads.

    In a profile that does not say what reads what, each is taken to read the one before.
    """
    wired = is_wired(layers)
    sources = [
        {i for i in (layer.after if wired else [index - 1]) if 0 <= i < index}
        for index, layer in enumerate(layers)
    ]
    readers = Counter(source for found in sources for source in found)
    elementwise = list(map(operators.is_elementwise, layers))
    hosts = {}
    for index, layer in enumerate(layers):
        fitting = [
            source
            for source in (sources[index] if elementwise[index] else ())
            if readers[source] == 1
            and layers[source].place == layer.place
            and (elementwise[source] or operators.is_product(layers[source].op))
        ]
        if fitting:
            hosts[index] = max(fitting)
    return hosts
