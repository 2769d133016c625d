"""MobileNetV2 (Sandler et al. 2018, arXiv:1801.04381) at width 1.0."""

from __future__ import annotations

import numpy as np
import onnx

from runners.formats.onnx.zoo.network import Network, Tensor

# The paper's table 2: expansion, channels, blocks, stride of the first block.
STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def mobilenet_v2() -> onnx.ModelProto:
    net = Network("mobilenet_v2")
    x = _activate(net, "features.0", net.conv("features.0.conv", net.input, 32, 3, stride=2))
    number = 1
    for expansion, channels, blocks, stride in STAGES:
        for index in range(blocks):
            x = _block(net, f"features.{number}", x, expansion, channels, 1 if index else stride)
            number += 1
    x = _activate(net, f"features.{number}", net.conv(f"features.{number}.conv", x, 1280, 1))
    x = net.apply("Flatten", "flatten", net.apply("GlobalAveragePool", "avgpool", x))
    return net.finish(net.classifier("classifier", x, gain=8))


def _block(
    net: Network, block: str, x: Tensor, expansion: int, channels: int, stride: int
) -> Tensor:
    y = x
    if expansion > 1:
        name = f"{block}.expand"
        y = _activate(net, name, net.conv(name, y, expansion * x.channels, 1))
    name = f"{block}.depthwise"
    y = net.conv(name, y, y.channels, 3, stride=stride, groups=y.channels, centred=True)
    y = net.conv(f"{block}.project", _activate(net, name, y), channels, 1, centred=True)
    if stride > 1 or channels != x.channels:
        return net.batch_norm(f"{block}.project.bn", y)
    # A weak branch, as it adds to the signal.
    return net.apply("Add", f"{block}.add", x, net.batch_norm(f"{block}.project.bn", y, 0.3))


def _activate(net: Network, name: str, x: Tensor) -> Tensor:
    x = net.batch_norm(f"{name}.bn", x)
    low = net.constant(f"{name}.relu6.min", np.array(0, np.float32))
    high = net.constant(f"{name}.relu6.max", np.array(6, np.float32))
    return net.node("Clip", f"{name}.relu6", [x.name, low, high], x.channels)
