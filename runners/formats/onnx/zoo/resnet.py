"""ResNet (He et al. 2015, arXiv:1512.03385), with torchvision's layout and layer names."""

from __future__ import annotations

import math
from typing import Callable, Sequence

import onnx

from runners.formats.onnx.zoo.network import Network, Tensor


def resnet18() -> onnx.ModelProto:
    return _resnet("resnet18", _basic_branch, (2, 2, 2, 2))


def resnet50() -> onnx.ModelProto:
    return _resnet("resnet50", _bottleneck_branch, (3, 4, 6, 3))


def resnet101() -> onnx.ModelProto:
    return _resnet("resnet101", _bottleneck_branch, (3, 4, 23, 3))


def _resnet(
    name: str,
    branch: Callable[[Network, str, Tensor, int, int, float], Tensor],
    depths: Sequence[int],
) -> onnx.ModelProto:
    net = Network(name)
    x = net.batch_norm("bn1", net.conv("conv1", net.input, 64, 7, stride=2))
    x = net.pool("MaxPool", "maxpool", net.apply("Relu", "relu", x), 3, 2, 1)
    for stage, depth in enumerate(depths):
        # Every block adds to the signal, so a longer stage needs weaker blocks.
        scale = 0.7 / math.sqrt(depth)
        for index in range(depth):
            block = f"layer{stage + 1}.{index}"
            stride = 2 if stage and not index else 1
            y = branch(net, block, x, 64 << stage, stride, scale)
            if stride > 1 or x.channels != y.channels:
                x = net.conv(f"{block}.downsample.0", x, y.channels, 1, stride=stride, centred=True)
                x = net.batch_norm(f"{block}.downsample.1", x)
            x = net.apply("Relu", f"{block}.relu", net.apply("Add", f"{block}.add", y, x))
    x = net.apply("Flatten", "flatten", net.apply("GlobalAveragePool", "avgpool", x))
    return net.finish(net.classifier("fc", x, gain=8))


def _basic_branch(
    net: Network, block: str, x: Tensor, width: int, stride: int, scale: float
) -> Tensor:
    x = net.conv(f"{block}.conv1", x, width, 3, stride=stride, centred=True)
    x = net.apply("Relu", f"{block}.relu1", net.batch_norm(f"{block}.bn1", x))
    x = net.conv(f"{block}.conv2", x, width, 3, centred=True)
    return net.batch_norm(f"{block}.bn2", x, scale)


def _bottleneck_branch(
    net: Network, block: str, x: Tensor, width: int, stride: int, scale: float
) -> Tensor:
    x = net.conv(f"{block}.conv1", x, width, 1, centred=True)
    x = net.apply("Relu", f"{block}.relu1", net.batch_norm(f"{block}.bn1", x))
    # v1.5 strides here. The paper's v1 strides in conv1.
    x = net.conv(f"{block}.conv2", x, width, 3, stride=stride, centred=True)
    x = net.apply("Relu", f"{block}.relu2", net.batch_norm(f"{block}.bn2", x))
    x = net.conv(f"{block}.conv3", x, 4 * width, 1, centred=True)
    return net.batch_norm(f"{block}.bn3", x, scale)
