"""Names the zoo: well-known architectures with seeded random weights.

This file needs only the standard library.
"""

from __future__ import annotations

import re

# This maps each model's name to its variant. architectures.py has a function for each name.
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
    """Returns the zoo's name for a spelling such as `ResNet-50`, if it has that model."""
    return next((name for name in NAMES if _normalise(name) == _normalise(spelling)), None)


def _normalise(spelling: str) -> str:
    return re.sub(r"[-_ ]", "", spelling.lower())
