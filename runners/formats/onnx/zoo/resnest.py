"""ResNeSt (Zhang et al. 2020, arXiv:2004.08955): radix 2, cardinality 1, on a ResNet-D."""

from __future__ import annotations

import math
from typing import Sequence

import onnx

from runners.formats.onnx.zoo.network import Network, Tensor

RADIX = 2


def resnest50() -> onnx.ModelProto:
    return _resnest("resnest50", 32, (3, 4, 6, 3))


def resnest101() -> onnx.ModelProto:
    # Its authors evaluate this one at 256x256. Here it takes 224x224, like the rest of the zoo.
    return _resnest("resnest101", 64, (3, 4, 23, 3))


def _resnest(name: str, stem_width: int, depths: Sequence[int]) -> onnx.ModelProto:
    net = Network(name)
    x = net.conv("stem.conv1", net.input, stem_width, 3, stride=2)
    x = net.conv("stem.conv2", _activate(net, "stem", 1, x), stem_width, 3)
    x = net.conv("stem.conv3", _activate(net, "stem", 2, x), 2 * stem_width, 3, centred=True)
    x = net.pool("MaxPool", "maxpool", _activate(net, "stem", 3, x), 3, 2, 1)
    for stage, depth in enumerate(depths):
        # Every block adds to the signal, so a longer stage needs weaker blocks.
        scale = 0.7 / math.sqrt(depth)
        for index in range(depth):
            halve = stage > 0 and index == 0
            x = _block(net, f"layer{stage + 1}.{index}", x, 64 << stage, halve, scale)
    x = net.apply("Flatten", "flatten", net.apply("GlobalAveragePool", "avgpool", x))
    return net.finish(net.classifier("fc", x))


def _block(net: Network, block: str, x: Tensor, width: int, halve: bool, scale: float) -> Tensor:
    y = _activate(net, block, 1, net.conv(f"{block}.conv1", x, width, 1, centred=True))
    y = _split_attention(net, f"{block}.conv2", y)
    if halve:
        y = net.pool("AveragePool", f"{block}.avd", y, 3, 2, 1, count_include_pad=1)
        x = net.pool("AveragePool", f"{block}.downsample.0", x, 2, 2, 0)
    y = net.conv(f"{block}.conv3", y, 4 * width, 1, centred=True)
    y = net.batch_norm(f"{block}.bn3", y, scale)
    if x.channels != y.channels:
        # The gain makes up for what averaging takes from the signal.
        x = net.conv(f"{block}.downsample.1", x, y.channels, 1, gain=2.2, centred=True)
        x = net.batch_norm(f"{block}.downsample.2", x)
    return net.apply("Relu", f"{block}.relu", net.apply("Add", f"{block}.add", y, x))


def _split_attention(net: Network, name: str, x: Tensor) -> Tensor:
    width = x.channels
    x = net.conv(f"{name}.conv", x, RADIX * width, 3, groups=RADIX, centred=True)
    splits = net.split(f"{name}.split", _activate(net, name, 0, x), RADIX)

    gate = net.apply("GlobalAveragePool", f"{name}.gap", net.apply("Add", f"{name}.sum", *splits))
    gate = net.conv(f"{name}.fc1", gate, max(RADIX * width // 4, 32), 1, bias=True)
    gate = net.conv(f"{name}.fc2", _activate(net, name, 1, gate), RADIX * width, 1, bias=True)
    # The softmax is over the splits, for each channel.
    gate = net.reshape(f"{name}.by_split", gate, RADIX, width)
    gate = net.apply("Softmax", f"{name}.softmax", gate, axis=1)
    gate = net.reshape(f"{name}.by_channel", gate, RADIX * width, 1, 1)

    weighted = [
        net.apply("Mul", f"{name}.weighted{index}", *pair)
        for index, pair in enumerate(zip(splits, net.split(f"{name}.gate", gate, RADIX)))
    ]
    return net.apply("Add", f"{name}.merge", *weighted)


def _activate(net: Network, prefix: str, index: int, x: Tensor) -> Tensor:
    return net.apply("Relu", f"{prefix}.relu{index}", net.batch_norm(f"{prefix}.bn{index}", x))
