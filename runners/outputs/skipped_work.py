"""Detects from a model's outputs that it skipped part of its work.

A detector that finds nothing in noise skips all the layers after its filter. Its empty outputs
agree with the reference's, so only this check keeps such a timing from counting.
"""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

from runners.protocol.result import Check
from runners.setting_names import setting

_WORK_CHECK = "work"

# The size of these operators' outputs depends on the values of their inputs.
FILTER_OPERATORS = ("NonMaxSuppression", "NonZero", "Compress", "NMS")
# A box is four coordinates, which some models follow with a score, a class and an image's number.
_BOX_WIDTHS = range(4, 8)


def check_work_done(
    outputs: Sequence[Any], has_filter: bool, has_samples: bool, inner_evidence: str | None = None
) -> list[Check]:
    """Returns a failed check if the outputs are empty or degenerate, and otherwise no check.

    `has_filter` says whether the graph has one of FILTER_OPERATORS. Without one, zeros take as long
    to compute as anything else, and an empty output beside others is a placeholder.
    `inner_evidence` comes from inside the graph, since a detector may pad its outputs with boxes
    that look real.
    """
    evidence = _find_evidence(outputs, has_filter) or inner_evidence
    if evidence is None:
        return []
    advice = (
        f"Put a sample in which the model finds something first in {setting('--inputs')}."
        if has_samples
        else "Give real samples, in which the model finds something, with "
        f"{setting('--inputs FILE.npz')}."
    )
    return [Check(_WORK_CHECK, "fail", f"{evidence}, so part of the work was skipped. {advice}")]


def _find_evidence(outputs: Sequence[Any], has_filter: bool) -> str | None:
    """Describes the output which shows that work was skipped, if there is one."""
    empty = [index for index, output in enumerate(outputs) if output.size == 0]
    if empty and (has_filter or len(empty) == len(outputs)):
        return f"Output {empty[0]} is empty"
    if not has_filter or not outputs:
        return None
    # Detectors with outputs of a fixed size fill the unused rows with 0 or -1.
    is_padding = [bool(np.isin(output, (0, -1)).all()) for output in outputs]
    for index, output in enumerate(outputs):
        holds_boxes = (
            output.dtype.kind == "f" and output.ndim > 1 and output.shape[-1] in _BOX_WIDTHS
        )
        if is_padding[index] and (holds_boxes or (all(is_padding) and output.size > 1)):
            return f"Output {index} holds only padding"
    return None
