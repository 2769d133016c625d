"""Lines up ranked outputs, such as a detector's, in which near ties have changed places."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np

# Near the end of a list, other candidates can replace an entry. But if hardly any entry has a
# match, nothing shows that the outputs are right.
_MIN_MATCHED_SHARE = 1 / 3
# A table with more columns than this is a tensor of features, and not a list of detections.
_MAX_TABLE_COLUMNS = 128
# However coarse the precision, scores further apart than this share of their spread don't tie.
_MAX_TIE_SHARE = 0.1
# The rankings have this name among a job's files.
RANKINGS_FILE = "rankings.npz"


class Ranking(NamedTuple):
    """Holds the scores and choices of a TopK or ArgMax in the reference run. Higher is better."""

    scores: Any
    # The picks are indices into `axis` of the scores, and have as many dimensions.
    picks: Any
    axis: int


def write_rankings(path: Path, rankings: Sequence[Ranking]) -> None:
    np.savez(path, *(part for ranking in rankings for part in ranking))


def read_rankings(path: Path) -> tuple[Ranking, ...]:
    with np.load(path) as arrays:
        parts = [arrays[f"arr_{index}"] for index in range(len(arrays.files))]
    return tuple(map(Ranking, parts[::3], parts[1::3], map(int, parts[2::3])))


def _magnitude(values: Any) -> float:
    return max(float(np.abs(values).max()), 1e-6)


def _tie_width(scores: Any, expected: Any, tolerance: float) -> float:
    """Returns how close two scores must be to count as tied, based on the observed rounding.

    Sorting hides most of each score's own error, so the width is a multiple of what remains.
    """
    allowed = tolerance * _magnitude(expected)
    return float(np.clip(8 * np.abs(scores - expected).max(), allowed / 20, allowed))


def _is_sorted(scores: Any) -> bool:
    steps = np.diff(scores)
    return bool(steps.any() and ((steps <= 0).all() or (steps >= 0).all()))


def _score_lists(outputs: Sequence[Any], reference: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    """Yields each pair of sorted scores: a whole output, or one column of a table."""
    for output, expected in zip(outputs, reference):
        if expected.dtype.kind != "f" or not expected.ndim or not expected.size:
            continue
        pairs = [(output, expected)]
        if expected.ndim > 1 and expected.shape[-1] <= _MAX_TABLE_COLUMNS:
            pairs += zip(np.moveaxis(output, -1, 0), np.moveaxis(expected, -1, 0))
        for scores, expected_scores in pairs:
            if _is_sorted(expected_scores) and _is_sorted(scores):
                yield scores.astype(np.float64), expected_scores.astype(np.float64)


def _as_table(arrays: Sequence[Any], reference: Sequence[Any], shape: Any, tolerance: float) -> Any:
    """Joins the outputs into one row for each entry, scaled so that matching rows are within 1."""
    columns = [
        array.reshape(*shape, -1)
        / (tolerance * _magnitude(expected) if expected.dtype.kind == "f" else 0.5)
        for array, expected in zip((array.astype(np.float64) for array in arrays), reference)
    ]
    return np.concatenate(columns, axis=-1)


def _match_rows(
    table: Any, expected_table: Any, scores: Any, expected_scores: Any, tie_width: float
) -> Any:
    """Returns, for each of the reference's rows, the position of the matching row, or -1."""
    positions, is_unmatched = np.full(len(scores), -1), np.ones(len(scores), bool)
    for position, expected in enumerate(expected_table):
        tied = np.flatnonzero(
            is_unmatched & (np.abs(scores - expected_scores[position]) <= tie_width)
        )
        distances = np.abs(table[tied] - expected).max(axis=-1)
        if len(tied) and distances.min() <= 1:
            positions[position] = tied[distances.argmin()]
            is_unmatched[positions[position]] = False
    return positions


def _reorder(
    outputs: Sequence[Any],
    reference: Sequence[Any],
    scores: Any,
    expected: Any,
    cutoff: Any,
    tie_width: float,
    tolerance: float,
) -> list[Any]:
    """Returns the outputs, with the entries that go with these scores in the reference's order.

    `cutoff` is the best score that a candidate outside each list could have.
    """
    shape = expected.shape
    ranked = [i for i, r in enumerate(reference) if r.size and r.shape[: len(shape)] == shape]
    ranked_outputs, ranked_reference = (
        [side[index] for index in ranked] for side in (outputs, reference)
    )
    table, expected_table = (
        _as_table(side, ranked_reference, shape, tolerance)
        for side in (ranked_outputs, ranked_reference)
    )
    reordered = [array.copy() for array in outputs]
    for item in np.ndindex(*shape[:-1]):
        positions = _match_rows(
            table[item], expected_table[item], scores[item], expected[item], tie_width
        )
        is_found = positions >= 0
        if is_found.mean() < _MIN_MATCHED_SHARE:
            continue
        # An entry that ties with the cutoff may have lost its place to one that we never see.
        is_displaced = ~is_found & (np.abs(expected[item] - cutoff[item]) <= tie_width)
        positions[~is_found] = np.setdiff1d(np.arange(len(positions)), positions)
        for index in ranked:
            entries = reordered[index][item]
            entries[:] = entries[positions]
            entries[is_displaced] = reference[index][item][is_displaced]
    return reordered


def _resolve_tied_indices(
    outputs: Sequence[Any], reference: Sequence[Any], tolerance: float
) -> list[Any]:
    """Accepts an ArgMax's or TopK's other choice, where the scores are an output and show a tie."""
    resolved = list(outputs)
    for scores, expected_scores in zip(outputs, reference):
        if expected_scores.dtype.kind != "f" or not expected_scores.ndim or not scores.size:
            continue
        *rows, classes = expected_scores.shape
        tie_width = _tie_width(scores.astype(np.float64), expected_scores, tolerance)
        for index, (picks, expected) in enumerate(zip(outputs, reference)):
            fits = tuple(rows) in (expected.shape, expected.shape[:-1]) and expected.size
            if expected.dtype.kind not in "iu" or picks.dtype.kind not in "iu" or not fits:
                continue
            if min(picks.min(), expected.min()) < 0 or max(picks.max(), expected.max()) >= classes:
                continue
            picked, best = (
                np.take_along_axis(expected_scores, side.reshape(*rows, -1), axis=-1)
                for side in (picks, expected)
            )
            if np.array_equal(best[..., 0], expected_scores.max(axis=-1)):
                is_tied = (np.abs(picked - best) <= tie_width).reshape(expected.shape)
                resolved[index] = np.where(is_tied, expected, resolved[index])
    return resolved


def _inner_tie_width(ranking: Ranking, tolerance: float) -> float:
    """Returns how close two scores must be to count as tied, when their rounding can't be seen.

    It uses the picked scores, because the others may be masked with a huge negative number. It also
    uses their lead over the rest, so that a large offset does not make all of them tie.
    """
    picked = np.take_along_axis(ranking.scores, ranking.picks, ranking.axis).astype(np.float64)
    picked = picked[np.isfinite(picked)]
    if not picked.size:
        return 0.0
    allowed, spread = (
        tolerance * _magnitude(picked),
        picked.max() - float(np.median(ranking.scores)),
    )
    return float(np.clip(min(tolerance, _MAX_TIE_SHARE) * spread, allowed / 20, allowed))


def _are_tied_picks(output: Any, ranking: Ranking, tie_width: float) -> bool:
    """Returns whether the output is another valid choice of indices for the ranking."""
    picks, axis = output.reshape(ranking.picks.shape), ranking.axis
    if picks.min() < 0 or picks.max() >= ranking.scores.shape[axis] or (picks % 1).any():
        return False
    if not np.diff(np.sort(picks, axis), axis=axis).all():
        return False
    picked, best = (
        np.take_along_axis(ranking.scores, side.astype(np.int64), axis).astype(np.float64)
        for side in (picks, ranking.picks)
    )
    return bool(np.isclose(picked, best, rtol=0, atol=tie_width).all())


def _reorder_by_ranking(
    outputs: Sequence[Any],
    reference: Sequence[Any],
    ranking: Ranking,
    tie_width: float,
    tolerance: float,
) -> list[Any]:
    """Lines up the outputs that have an entry for each pick, such as boxes that were gathered."""
    scores, picks = (np.moveaxis(a, ranking.axis, -1) for a in (ranking.scores, ranking.picks))
    picked, others = np.take_along_axis(scores, picks, -1).astype(np.float64), scores.copy()
    np.put_along_axis(others, picks, -np.inf, -1)
    # The graph may have added, removed or split the axes that come before the picks.
    prefixes = {a.shape[:end] for a in reference if a.size for end in range(1, a.ndim + 1)}
    reordered = list(outputs)
    for shape in sorted(prefixes):
        if shape[-1] == picks.shape[-1] and math.prod(shape) == picks.size:
            expected, cutoff = picked.reshape(shape), others.max(axis=-1).reshape(shape[:-1])
            with np.errstate(invalid="ignore"):
                reordered = _reorder(
                    reordered, reference, expected, expected, cutoff, tie_width, tolerance
                )
    return reordered


def _resolve_inner_ties(
    outputs: Sequence[Any], reference: Sequence[Any], ranking: Ranking, tolerance: float
) -> list[Any]:
    """Undoes the differences that ties explain, using inner scores from the reference run."""
    tie_width = _inner_tie_width(ranking, tolerance)
    index_outputs = [
        index
        for index, expected in enumerate(reference)
        if np.array_equal(expected.ravel(), ranking.picks.ravel())
    ]
    if not all(_are_tied_picks(outputs[index], ranking, tie_width) for index in index_outputs):
        return list(outputs)
    resolved = _reorder_by_ranking(outputs, reference, ranking, tie_width, tolerance)
    return [reference[i] if i in index_outputs else array for i, array in enumerate(resolved)]


def resolve_ties(
    outputs: Sequence[Any],
    reference: Sequence[Any],
    tolerance: float,
    rankings: Sequence[Ranking] = (),
) -> Iterator[list[Any]]:
    """Yields the outputs as they would be if near ties had been broken as in the reference.

    There is one candidate for each list of scores that could have set the order. The outputs must
    have the reference's shapes.
    """
    resolved = _resolve_tied_indices(outputs, reference, tolerance)
    yield resolved
    for scores, expected in _score_lists(outputs, reference):
        if np.abs(scores - expected).max() <= tolerance * _magnitude(expected):
            tie_width, last = _tie_width(scores, expected, tolerance), expected[..., -1]
            yield _reorder(resolved, reference, scores, expected, last, tie_width, tolerance)
    resolved = list(outputs)
    for ranking in rankings:
        resolved = _resolve_inner_ties(resolved, reference, ranking, tolerance)
        yield resolved
