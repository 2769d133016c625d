"""Well-known architectures with seeded random weights. This file needs only the stdlib."""

from __future__ import annotations

import re

# The variant of each model, by its name. architectures.py has a function of the same name.
VARIANTS: dict[str, str | None] = {
    # v1 and v1.5 differ only in the bottleneck block, which ResNet-18 does not have.
    "resnet18": None,
    "resnet50": "v1.5",
    "resnet101": "v1.5",
    "resnest50": None,
    "resnest101": None,
    "googlenet": None,
    "mobilenet_v2": None,
}
NAMES = tuple(VARIANTS)


def find_name(spelling: str) -> str | None:
    """The zoo's name for a spelling such as `ResNet-50`, if it has that model."""
    return next((name for name in NAMES if _plain(name) == _plain(spelling)), None)


def _plain(spelling: str) -> str:
    return re.sub(r"[-_ ]", "", spelling.lower())
