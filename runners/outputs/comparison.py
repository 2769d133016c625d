"""Compares a model's outputs with reference outputs. This is agreement, not task accuracy."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from runners.outputs.rankings import Ranking, with_ties_settled
from runners.outputs.waveforms import has_blown_up, sounds_alike
from runners.protocol.result import OUTPUT_CHECK, Check

# The largest error allowed, as a share of the reference's largest magnitude.
TOLERANCES = {"fp32": 1e-3, "tf32": 1e-2, "fp16": 5e-2, "mixed": 5e-2, "bf16": 1e-1}
# Rounding to few bits is noise with outliers, so it is judged by root mean square instead.
QUANTISED_TOLERANCE = 0.35


def read_outputs(path: Path) -> list[Any]:
    with np.load(path) as arrays:
        return [arrays[f"arr_{index}"] for index in range(len(arrays.files))]


def relative_error(output: Any, reference: Any, by_rms: bool) -> float:
    if reference.size == 0:
        return 0.0
    if reference.dtype.kind != "f":
        # Labels and indices have no distance: count the share that differ.
        return float(np.mean(output != reference))
    expected = reference.astype(np.float64)
    difference = output.astype(np.float64) - expected
    error, scale = (
        float(np.sqrt(np.mean(np.square(values))) if by_rms else np.abs(values).max())
        for values in (difference, expected)
    )
    return error / max(scale, 1e-6)


def check_outputs(
    outputs: list[Any],
    reference: list[Any] | None,
    *precisions: str,
    rankings: Sequence[Ranking] = (),
) -> Check:
    """Of the precisions asked for and run in, the coarsest sets the tolerance."""
    has_reference = reference is not None and all(np.isfinite(r).all() for r in reference)
    for index, output in enumerate(outputs):
        if not np.isfinite(output).all():
            detail = f"Output {index} holds NaN or infinite values."
            if reference is not None and not has_reference:
                detail += " So does the reference: the model may need real samples, by --inputs."
            return Check(OUTPUT_CHECK, "fail", detail)
    if not outputs:
        return Check(OUTPUT_CHECK, "unchecked", "The model has no numeric output to compare.")
    if reference is None or not has_reference:
        return Check(OUTPUT_CHECK, "unchecked", "Outputs are finite, but there is no reference.")

    return _compare(outputs, reference, precisions, rankings)


def _compare(
    outputs: list[Any],
    reference: list[Any],
    precisions: tuple[str, ...],
    rankings: Sequence[Ranking],
) -> Check:
    tolerance, precision = max((TOLERANCES.get(p, QUANTISED_TOLERANCE), p) for p in precisions)
    by_rms = precision not in TOLERANCES

    def largest_error(ours: list[Any], theirs: list[Any]) -> float:
        if [array.shape for array in ours] != [array.shape for array in theirs]:
            return math.inf
        return max((relative_error(*pair, by_rms) for pair in zip(ours, theirs)), default=0)

    audio, blown_up = [], []
    for index, (output, expected) in enumerate(zip(outputs, reference)):
        if largest_error([output], [expected]) <= tolerance:
            continue
        if sounds_alike(output, expected):
            audio.append(index)
        elif has_blown_up(expected) and has_blown_up(output):
            blown_up.append(index)
    ours, theirs = (
        [array for index, array in enumerate(side) if index not in audio + blown_up]
        for side in (outputs, reference)
    )
    error, remark = largest_error(ours, theirs), ""
    if error == math.inf:
        shapes, expected_shapes = ([array.shape for array in side] for side in (outputs, reference))
        detail = f"The outputs' shapes are {shapes}, but the reference's are {expected_shapes}."
        return Check(OUTPUT_CHECK, "fail", detail[:1000])
    if error > tolerance:
        for settled in with_ties_settled(ours, theirs, tolerance, rankings):
            if largest_error(settled, theirs) <= tolerance:
                error, remark = largest_error(settled, theirs), " Near ties changed places."
                break

    agrees = error <= tolerance
    if agrees and blown_up:
        detail = (
            f"Output {blown_up[0]} is audio that blows up on these inputs, in the reference too, "
            "so it can't be compared. Give real samples with --inputs."
        )
        return Check(OUTPUT_CHECK, "unchecked", detail)
    detail = (
        f"Outputs {'agree with' if agrees else 'differ from'} an unoptimised CPU run of the "
        "original file"
    )
    detail += (
        f": relative error {error:.2g}, where {precision} allows {tolerance:g}." if ours else "."
    )
    if audio:
        remark += " The audio differs sample by sample, but has the same spectrogram."
    return Check(OUTPUT_CHECK, "pass" if agrees else "fail", detail + remark)
