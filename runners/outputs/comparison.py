"""Compares audio by its spectrogram.

A vocoder adds up its phase over the whole clip, so rounding shifts the wave a little. It then
differs at every sample, although it sounds the same.

Compares a model's outputs with reference outputs. This is agreement, not task accuracy.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Sequence

import numpy as np

from runners.outputs.rankings import Ranking, with_ties_settled
from runners.protocol.result import OUTPUT_CHECK, Check

MIN_SAMPLES = 4096
# A speech model rounds each sound's duration, so the clip's length can change too.
MAX_LENGTH_CHANGE = 0.02
FRAME_SAMPLES = 1024
FULL_SCALE_16_BIT = 2**15
# The bands widen with frequency, as the ear's do.
_BAND_STARTS = np.unique(np.geomspace(1, FRAME_SAMPLES // 8, 32)[:-1].astype(int)) * 4 - 4
# A band counts as silent this far below its frame's loudest band, and so does a frame this far
# below the clip's loud ones.
AUDIBLE_RANGE_DB = 40
# Unrelated noise has the same flat spectrum, so only a spectrum with this much shape is evidence.
MIN_CONTRAST_DB = 10
# The mean difference allowed in a steady sound. One that varies more is allowed a share of its
# own variation, up to the second limit.
STEADY_LIMIT_DB, VARIED_LIMIT_DB, SHARE_OF_VARIATION = 1.0, 4.0, 0.5
MAX_GAIN_DB = 1.0
# A frame that is this much too loud or too quiet is a gap or a burst, and few may be.
BURST_DB, MAX_BURST_SHARE = 15, 0.05


def _levels_db(clip: Any) -> Any:
    """Returns the power in each band, with a row for each frame."""
    starts = np.arange(0, len(clip) - FRAME_SAMPLES + 1, FRAME_SAMPLES // 4)
    frames = clip[starts[:, None] + np.arange(FRAME_SAMPLES)] * np.hanning(FRAME_SAMPLES)
    power = np.add.reduceat(np.abs(np.fft.rfft(frames)) ** 2, _BAND_STARTS, axis=1)
    widths = np.diff([*_BAND_STARTS, FRAME_SAMPLES // 2 + 1])
    return 10 * np.log10(power / widths + 1e-30)


def _clip_sounds_alike(clip: Any, expected_clip: Any) -> bool:
    # Sound swings about zero, which scores, depths and probabilities do not.
    if abs(expected_clip.mean()) >= expected_clip.std() / 2:
        return False
    levels_db, expected_db = _levels_db(clip), _levels_db(expected_clip)
    peaks_db = expected_db.max(axis=1, keepdims=True)
    if np.median(peaks_db[:, 0] - np.median(expected_db, axis=1)) < MIN_CONTRAST_DB:
        return False
    floor_db = np.maximum(peaks_db, np.percentile(peaks_db, 75) - 10) - AUDIBLE_RANGE_DB
    levels_db, expected_db = np.maximum(levels_db, floor_db), np.maximum(expected_db, floor_db)
    is_audible = np.maximum(levels_db, expected_db) > floor_db
    differences_db = (levels_db - expected_db)[is_audible]
    variation_db = np.abs(expected_db - np.median(expected_db, axis=0))[is_audible].mean()
    limit_db = np.clip(SHARE_OF_VARIATION * variation_db, STEADY_LIMIT_DB, VARIED_LIMIT_DB)
    is_burst = np.abs(levels_db.max(axis=1) - expected_db.max(axis=1)) > BURST_DB
    return bool(
        np.abs(differences_db).mean() <= limit_db
        and abs(np.median(differences_db)) <= MAX_GAIN_DB
        and is_burst.mean() <= MAX_BURST_SHARE
    )


def has_blown_up(reference: Any) -> bool:
    """Says whether this is a clip with bursts far above the rest, and beyond any audio format.

    A vocoder that is given noise for a voice does that, and its bursts depend on rounding alone.
    """
    if reference.dtype.kind != "f" or reference.size < MIN_SAMPLES:
        return False
    # An attention mask's huge values all have one sign.
    swings_both_ways = min(float(reference.max()), -float(reference.min())) > FULL_SCALE_16_BIT
    has_bursts = float(np.abs(reference).max()) > 1e4 * float(np.median(np.abs(reference)))
    return bool(reference.shape[-1] >= MIN_SAMPLES and swings_both_ways and has_bursts)


def sounds_alike(output: Any, reference: Any) -> bool:
    """Says whether the reference is audio along its last axis, and the output sounds the same."""
    if reference.dtype.kind != "f" or not reference.ndim or output.ndim != reference.ndim:
        return False
    if reference.shape[-1] == 1 == output.shape[-1]:
        return sounds_alike(output[..., 0], reference[..., 0])
    length, longer = sorted([output.shape[-1], reference.shape[-1]])
    if output.shape[:-1] != reference.shape[:-1] or not reference.size:
        return False
    if length < max(MIN_SAMPLES, longer * (1 - MAX_LENGTH_CHANGE)):
        return False
    clips = (a[..., :length].reshape(-1, length).astype(np.float64) for a in (output, reference))
    return all(map(_clip_sounds_alike, *clips))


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
