"""Well-known architectures with seeded random weights. This file needs only the stdlib."""

from __future__ import annotations

import re
from typing import NamedTuple


class Entry(NamedTuple):
    module: str  # in this package; it has a function with the model's name
    variant: str | None = None


ENTRIES = {
    # v1 and v1.5 differ only in the bottleneck block, which ResNet-18 does not have.
    "resnet18": Entry("resnet"),
    "resnet50": Entry("resnet", "v1.5"),
    "resnet101": Entry("resnet", "v1.5"),
    "resnest50": Entry("resnest"),
    "resnest101": Entry("resnest"),
    "googlenet": Entry("googlenet"),
    "mobilenet_v2": Entry("mobilenet"),
}
NAMES = tuple(ENTRIES)


def find_name(spelling: str) -> str | None:
    """The zoo's name for a spelling such as `ResNet-50`, if it has that model."""
    return next((name for name in NAMES if _plain(name) == _plain(spelling)), None)


def _plain(spelling: str) -> str:
    return re.sub(r"[-_ ]", "", spelling.lower())
