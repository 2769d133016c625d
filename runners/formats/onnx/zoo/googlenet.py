"""GoogLeNet (Szegedy et al. 2014, arXiv:1409.4842), as in BVLC Caffe's deploy network.

That is the one the Neural Compute Stick was measured with. torchvision's differs: it has batch
normalisation, no LRN, and 3x3 kernels in the 5x5 branches.
"""

from __future__ import annotations

import onnx

from runners.formats.onnx.zoo.network import Network, Tensor

# The paper's table 1: 1x1, 3x3 reduce, 3x3, 5x5 reduce, 5x5, pool projection.
INCEPTIONS = {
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
GAIN = 1.65  # more than He's, to make up for what centring takes from the signal


def googlenet() -> onnx.ModelProto:
    net = Network("googlenet")
    x = _conv(net, "conv1", "7x7_s2", net.input, 64, 7, stride=2)
    x = _lrn(net, "pool1/norm1", _halve(net, "pool1", x))
    x = _conv(net, "conv2", "3x3_reduce", x, 64, 1)
    x = _conv(net, "conv2", "3x3", x, 192, 3)
    x = _halve(net, "pool2", _lrn(net, "conv2/norm2", x))
    for label, widths in INCEPTIONS.items():
        x = _inception(net, f"inception_{label}", x, widths)
        if label in ("3b", "4e"):
            x = _halve(net, f"pool{label[0]}", x)
    x = net.pool("AveragePool", "pool5/7x7_s1", x, 7, 1, 0)
    x = net.classifier("loss3/classifier", net.apply("Flatten", "pool5/flatten", x))
    return net.finish(net.apply("Softmax", "prob", x, axis=1))


def _inception(net: Network, block: str, x: Tensor, widths: tuple[int, ...]) -> Tensor:
    one, three_reduce, three, five_reduce, five, projection = widths
    branches = [_conv(net, block, "1x1", x, one, 1)]
    y = _conv(net, block, "3x3_reduce", x, three_reduce, 1)
    branches.append(_conv(net, block, "3x3", y, three, 3))
    y = _conv(net, block, "5x5_reduce", x, five_reduce, 1)
    branches.append(_conv(net, block, "5x5", y, five, 5))
    y = net.pool("MaxPool", f"{block}/pool", x, 3, 1, 1)
    branches.append(_conv(net, block, "pool_proj", y, projection, 1))
    channels = sum(branch.channels for branch in branches)
    return net.node("Concat", f"{block}/output", [b.name for b in branches], channels, axis=1)


def _conv(
    net: Network, block: str, layer: str, x: Tensor, channels: int, kernel: int, stride: int = 1
) -> Tensor:
    name = f"{block}/{layer}"
    x = net.conv(name, x, channels, kernel, stride=stride, bias=True, gain=GAIN, centred=True)
    return net.apply("Relu", f"{block}/relu_{layer}", x)


def _halve(net: Network, block: str, x: Tensor) -> Tensor:
    # Caffe rounds a pooled size up.
    return net.pool("MaxPool", f"{block}/3x3_s2", x, 3, 2, 0, ceil_mode=1)


def _lrn(net: Network, name: str, x: Tensor) -> Tensor:
    return net.apply("LRN", name, x, size=5, alpha=1e-4, beta=0.75)
