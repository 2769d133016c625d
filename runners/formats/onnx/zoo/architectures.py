"""Builds the zoo's models. Each public function returns the model of the same name."""

from __future__ import annotations

import math
from typing import Callable, Sequence

import numpy as np
import onnx

from runners.formats.onnx.zoo.network import FeatureMap, Network

# ResNeSt splits its attention this many ways.
_RADIX = 2
# These are from table 1 of the GoogLeNet paper: 1x1, 3x3 reduce, 3x3, 5x5 reduce, 5x5 and pool
# projection.
_INCEPTION_WIDTHS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}
# This is more than He's gain, to make up for what centring takes from the signal.
_GOOGLENET_GAIN = 1.65
# These are from table 2 of the MobileNetV2 paper: expansion, channels, blocks and the stride of the
# first block.
_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def resnet18() -> onnx.ModelProto:
    return _resnet("resnet18", _basic_branch, (2, 2, 2, 2))


def resnet50() -> onnx.ModelProto:
    return _resnet("resnet50", _bottleneck_branch, (3, 4, 6, 3))


def resnet101() -> onnx.ModelProto:
    return _resnet("resnet101", _bottleneck_branch, (3, 4, 23, 3))


def _resnet(
    name: str,
    branch: Callable[[Network, str, FeatureMap, int, int, float], FeatureMap],
    depths: Sequence[int],
) -> onnx.ModelProto:
    """Builds a ResNet (He et al. 2015, arXiv:1512.03385), with torchvision's layout and names."""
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
    net: Network, block: str, x: FeatureMap, width: int, stride: int, scale: float
) -> FeatureMap:
    x = net.conv(f"{block}.conv1", x, width, 3, stride=stride, centred=True)
    x = net.apply("Relu", f"{block}.relu1", net.batch_norm(f"{block}.bn1", x))
    x = net.conv(f"{block}.conv2", x, width, 3, centred=True)
    return net.batch_norm(f"{block}.bn2", x, scale)


def _bottleneck_branch(
    net: Network, block: str, x: FeatureMap, width: int, stride: int, scale: float
) -> FeatureMap:
    x = net.conv(f"{block}.conv1", x, width, 1, centred=True)
    x = net.apply("Relu", f"{block}.relu1", net.batch_norm(f"{block}.bn1", x))
    # v1.5 strides here. The paper's v1 strides in conv1.
    x = net.conv(f"{block}.conv2", x, width, 3, stride=stride, centred=True)
    x = net.apply("Relu", f"{block}.relu2", net.batch_norm(f"{block}.bn2", x))
    x = net.conv(f"{block}.conv3", x, 4 * width, 1, centred=True)
    return net.batch_norm(f"{block}.bn3", x, scale)


def resnest50() -> onnx.ModelProto:
    return _resnest("resnest50", 32, (3, 4, 6, 3))


def resnest101() -> onnx.ModelProto:
    # Its authors evaluate this one at 256x256. Here it takes 224x224, like the rest of the zoo.
    return _resnest("resnest101", 64, (3, 4, 23, 3))


def _resnest(name: str, stem_width: int, depths: Sequence[int]) -> onnx.ModelProto:
    """Builds a ResNeSt (Zhang et al. 2020, arXiv:2004.08955).

    It has radix 2 and cardinality 1, on a ResNet-D.
    """
    net = Network(name)
    x = net.conv("stem.conv1", net.input, stem_width, 3, stride=2)
    x = net.conv("stem.conv2", _norm_relu(net, "stem", 1, x), stem_width, 3)
    x = net.conv("stem.conv3", _norm_relu(net, "stem", 2, x), 2 * stem_width, 3, centred=True)
    x = net.pool("MaxPool", "maxpool", _norm_relu(net, "stem", 3, x), 3, 2, 1)
    for stage, depth in enumerate(depths):
        # Every block adds to the signal, so a longer stage needs weaker blocks.
        scale = 0.7 / math.sqrt(depth)
        for index in range(depth):
            halve = stage > 0 and index == 0
            x = _resnest_block(net, f"layer{stage + 1}.{index}", x, 64 << stage, halve, scale)
    x = net.apply("Flatten", "flatten", net.apply("GlobalAveragePool", "avgpool", x))
    return net.finish(net.classifier("fc", x))


def _resnest_block(
    net: Network, block: str, x: FeatureMap, width: int, halve: bool, scale: float
) -> FeatureMap:
    y = _norm_relu(net, block, 1, net.conv(f"{block}.conv1", x, width, 1, centred=True))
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


def _split_attention(net: Network, name: str, x: FeatureMap) -> FeatureMap:
    width = x.channels
    x = net.conv(f"{name}.conv", x, _RADIX * width, 3, groups=_RADIX, centred=True)
    splits = net.split(f"{name}.split", _norm_relu(net, name, 0, x), _RADIX)

    gate = net.apply("GlobalAveragePool", f"{name}.gap", net.apply("Add", f"{name}.sum", *splits))
    gate = net.conv(f"{name}.fc1", gate, max(_RADIX * width // 4, 32), 1, bias=True)
    gate = net.conv(f"{name}.fc2", _norm_relu(net, name, 1, gate), _RADIX * width, 1, bias=True)
    # The softmax is over the splits, for each channel.
    gate = net.reshape(f"{name}.by_split", gate, _RADIX, width)
    gate = net.apply("Softmax", f"{name}.softmax", gate, axis=1)
    gate = net.reshape(f"{name}.by_channel", gate, _RADIX * width, 1, 1)

    weighted = [
        net.apply("Mul", f"{name}.weighted{index}", *pair)
        for index, pair in enumerate(zip(splits, net.split(f"{name}.gate", gate, _RADIX)))
    ]
    return net.apply("Add", f"{name}.merge", *weighted)


def _norm_relu(net: Network, prefix: str, index: int, x: FeatureMap) -> FeatureMap:
    return net.apply("Relu", f"{prefix}.relu{index}", net.batch_norm(f"{prefix}.bn{index}", x))


def googlenet() -> onnx.ModelProto:
    """Builds GoogLeNet (Szegedy et al. 2014, arXiv:1409.4842), as in BVLC Caffe's deploy network.

    That is the one the Neural Compute Stick was measured with. torchvision's differs: it has batch
    normalisation, no LRN, and 3x3 kernels in the 5x5 branches.
    """
    net = Network("googlenet")
    x = _conv_relu(net, "conv1", "7x7_s2", net.input, 64, 7, stride=2)
    x = _lrn(net, "pool1/norm1", _halve(net, "pool1", x))
    x = _conv_relu(net, "conv2", "3x3_reduce", x, 64, 1)
    x = _conv_relu(net, "conv2", "3x3", x, 192, 3)
    x = _halve(net, "pool2", _lrn(net, "conv2/norm2", x))
    for label, widths in _INCEPTION_WIDTHS.items():
        x = _inception(net, f"inception_{label}", x, widths)
        if label in ("3b", "4e"):
            x = _halve(net, f"pool{label[0]}", x)
    x = net.pool("AveragePool", "pool5/7x7_s1", x, 7, 1, 0)
    x = net.classifier("loss3/classifier", net.apply("Flatten", "pool5/flatten", x))
    return net.finish(net.apply("Softmax", "prob", x, axis=1))


def _inception(net: Network, block: str, x: FeatureMap, widths: tuple[int, ...]) -> FeatureMap:
    one, three_reduce, three, five_reduce, five, projection = widths
    branches = [_conv_relu(net, block, "1x1", x, one, 1)]
    y = _conv_relu(net, block, "3x3_reduce", x, three_reduce, 1)
    branches.append(_conv_relu(net, block, "3x3", y, three, 3))
    y = _conv_relu(net, block, "5x5_reduce", x, five_reduce, 1)
    branches.append(_conv_relu(net, block, "5x5", y, five, 5))
    y = net.pool("MaxPool", f"{block}/pool", x, 3, 1, 1)
    branches.append(_conv_relu(net, block, "pool_proj", y, projection, 1))
    channels = sum(branch.channels for branch in branches)
    return net.node("Concat", f"{block}/output", [b.name for b in branches], channels, axis=1)


def _conv_relu(
    net: Network, block: str, layer: str, x: FeatureMap, channels: int, kernel: int, stride: int = 1
) -> FeatureMap:
    name = f"{block}/{layer}"
    x = net.conv(
        name, x, channels, kernel, stride=stride, bias=True, gain=_GOOGLENET_GAIN, centred=True
    )
    return net.apply("Relu", f"{block}/relu_{layer}", x)


def _halve(net: Network, block: str, x: FeatureMap) -> FeatureMap:
    # Caffe rounds a pooled size up.
    return net.pool("MaxPool", f"{block}/3x3_s2", x, 3, 2, 0, ceil_mode=1)


def _lrn(net: Network, name: str, x: FeatureMap) -> FeatureMap:
    return net.apply("LRN", name, x, size=5, alpha=1e-4, beta=0.75)


def mobilenet_v2() -> onnx.ModelProto:
    """Builds MobileNetV2 (Sandler et al. 2018, arXiv:1801.04381) at width 1.0."""
    net = Network("mobilenet_v2")
    x = _norm_relu6(net, "features.0", net.conv("features.0.conv", net.input, 32, 3, stride=2))
    number = 1
    for expansion, channels, blocks, stride in _MOBILENET_STAGES:
        for index in range(blocks):
            x = _inverted_residual(
                net, f"features.{number}", x, expansion, channels, 1 if index else stride
            )
            number += 1
    x = _norm_relu6(net, f"features.{number}", net.conv(f"features.{number}.conv", x, 1280, 1))
    x = net.apply("Flatten", "flatten", net.apply("GlobalAveragePool", "avgpool", x))
    return net.finish(net.classifier("classifier", x, gain=8))


def _inverted_residual(
    net: Network, block: str, x: FeatureMap, expansion: int, channels: int, stride: int
) -> FeatureMap:
    y = x
    if expansion > 1:
        name = f"{block}.expand"
        y = _norm_relu6(net, name, net.conv(name, y, expansion * x.channels, 1))
    name = f"{block}.depthwise"
    y = net.conv(name, y, y.channels, 3, stride=stride, groups=y.channels, centred=True)
    y = net.conv(f"{block}.project", _norm_relu6(net, name, y), channels, 1, centred=True)
    if stride > 1 or channels != x.channels:
        return net.batch_norm(f"{block}.project.bn", y)
    # The branch is kept weak, because it adds to the signal.
    return net.apply("Add", f"{block}.add", x, net.batch_norm(f"{block}.project.bn", y, 0.3))


def _norm_relu6(net: Network, name: str, x: FeatureMap) -> FeatureMap:
    x = net.batch_norm(f"{name}.bn", x)
    low = net.constant(f"{name}.relu6.min", np.array(0, np.float32))
    high = net.constant(f"{name}.relu6.max", np.array(6, np.float32))
    return net.node("Clip", f"{name}.relu6", [x.name, low, high], x.channels)
