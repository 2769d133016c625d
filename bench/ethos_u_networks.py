"""Builds the two separate sets of networks on which the Ethos-U estimate is compared with Vela.

Set the estimate's constants by TUNING alone. If its method changes after HELD_OUT's errors have
been seen, move those networks to TUNING, and hold out new ones.
"""

import random
from pathlib import Path

from runners.formats.onnx.outline import make_outline
from runners.formats.onnx.skeleton import make_skeleton
from runners.formats.onnx.zoo import architectures
from runners.formats.onnx.zoo.network import FeatureMap, Network
from runners.protocol.outline import Outline

TUNING = ("resnet18", *(f"seed-{seed}" for seed in range(8)))
HELD_OUT = ("mobilenet_v2", *(f"seed-{seed}" for seed in range(100, 108)))
_ZOO = {"resnet18": architectures.resnet18, "mobilenet_v2": architectures.mobilenet_v2}


def _block(
    net: Network, rng: random.Random, name: str, x: FeatureMap, depth: int, stride: int
) -> FeatureMap:
    def conv(
        part: str, y: FeatureMap, channels: int | None, kernel: int, step: int = 1
    ) -> FeatureMap:
        groups = 1 if channels else y.channels
        y = net.conv(f"{name}.{part}", y, channels or groups, kernel, stride=step, groups=groups)
        return net.apply("Relu", f"{y.name}.relu", y)

    kind = rng.choice(("plain", "separable", "inverted", "bottleneck"))
    if kind == "plain":
        y = conv("conv", x, depth, 3, stride)
    elif kind == "separable":
        y = conv("project", conv("depthwise", x, None, rng.choice((3, 5)), stride), depth, 1)
    elif kind == "inverted":
        y = conv("expand", x, x.channels * rng.choice((2, 3, 4, 6)), 1)
        y = conv("project", conv("depthwise", y, None, rng.choice((3, 5)), stride), depth, 1)
    else:
        y = conv("reduce", x, max(8, depth // 16 * 8), 1)
        y = conv("expand", conv("conv", y, y.channels, rng.choice((3, 3, 5)), stride), depth, 1)
    return net.apply("Add", f"{name}.add", x, y) if (stride, depth) == (1, x.channels) else y


def _random_classifier(seed: int) -> tuple[Network, FeatureMap, int]:
    """Builds a small classifier from blocks that are common in networks for microcontrollers.

    It returns the network, its scores and its input size.
    """
    rng, net = random.Random(seed), Network(f"seed-{seed}")
    x = net.conv("stem", net.input, rng.choice((8, 16, 24, 32)), rng.choice((3, 5, 7)), stride=2)
    for stage in range(4):
        depth = round(x.channels * rng.uniform(1.4, 2.2) / 8) * 8
        x = _block(net, rng, f"{stage}.0", x, depth, 2)
        x = _block(net, rng, f"{stage}.1", x, depth, 1)
    x = net.apply("Flatten", "flatten", net.apply("GlobalAveragePool", "pool", x))
    return net, net.classifier("classifier", x), rng.choice((64, 96, 128, 160, 192))


def outline_of(name: str) -> Outline:
    if name in _ZOO:
        model, size = _ZOO[name](), 224
    else:
        net, scores, size = _random_classifier(int(name.removeprefix("seed-")))
        model = net.finish(scores)
        for dimension in model.graph.input[0].type.tensor_type.shape.dim[2:]:
            dimension.dim_value = size
    return make_outline(make_skeleton(model, Path()), {"input": (1, 3, size, size)})
