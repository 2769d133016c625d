"""Splits the difference between two profiles into parts that add up to it, and explains it."""

from collections.abc import Iterable, Sequence
from math import fsum
from typing import Literal

import msgspec

from benchmarks_site.core.formatting import count, figure
from benchmarks_site.layers import operators
from benchmarks_site.layers.pairing import Basis, Group, Match, lead
from benchmarks_site.layers.phrases import label, ms, percent, times
from benchmarks_site.layers.rows import ratio

PartKind = Literal[
    "work", "pace", "unsplit", "pair", "other_pairs", "only_a", "only_b", "outside_layers"
]
_NAMED_PAIRS = 8


class Pair(msgspec.Struct):
    """Layers that do the same job in A and in B. `paired_by` is null if one side has none.

    `difference_ms` is B's time less A's. Of that, `work_ms` is what B's work would add at A's
    pace, and `pace_ms` is the rest. `work_ratio` is B's work over A's, in `work_unit`, and
    `pace_ratio` is B's time per unit of work over A's.
    """

    a_name: str | None
    b_name: str | None
    op: str | None
    paired_by: Basis | None
    a_layers: list[str]
    b_layers: list[str]
    a_position: int | None
    b_position: int | None
    a_shape: str | None
    b_shape: str | None
    a_ms: float | None
    b_ms: float | None
    a_mflops: float | None
    b_mflops: float | None
    difference_ms: float | None
    work_ms: float | None
    pace_ms: float | None
    work_unit: Literal["flops", "bytes"] | None
    work_ratio: float | None
    pace_ratio: float | None
    notes: list[str]


class Part(msgspec.Struct):
    """One step of a waterfall from A's latency to B's."""

    kind: PartKind
    label: str
    difference_ms: float


def _whole_sum(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    return None if not listed or None in listed else fsum(filter(None, listed))


def _mflops(group: Group) -> float | None:
    """As within a fused kernel, only products count where there are any."""
    products = [row for row in group if operators.is_product(row.op)]
    return _whole_sum(row.mflops for row in products or group)


def _work(match: Match) -> tuple[Literal["flops", "bytes"] | None, float | None]:
    if by_flops := ratio(_mflops(match.b), _mflops(match.a)):
        return "flops", by_flops
    a_mb, b_mb = (_whole_sum(row.moved_mb for row in group) for group in (match.a, match.b))
    by_bytes = ratio(b_mb, a_mb)
    return ("bytes", by_bytes) if by_bytes else (None, None)


def _notes(match: Match) -> list[str]:
    notes = [
        f"untuned in {side}"
        for side, group in (("A", match.a), ("B", match.b))
        if any(row.tuned is False for row in group)
    ]
    if match.a and match.b:
        if len(match.a) != len(match.b):
            notes.append(f"{count(len(match.a), 'kernel')} in A, {len(match.b):,} in B")
        for field in ("place", "precision"):
            ours, theirs = (getattr(lead(group), field) for group in (match.a, match.b))
            if ours and theirs and ours != theirs:
                notes.append(f"{ours} in A, {theirs} in B")
    return notes


def to_pair(match: Match) -> Pair:
    a, b = (lead(group) if group else None for group in (match.a, match.b))
    a_ms, b_ms = (_whole_sum(row.time_ms for row in group) for group in (match.a, match.b))
    work_unit, work_ratio = _work(match)
    difference_ms = work_ms = pace_ms = None
    if (a_ms is not None or not a) and (b_ms is not None or not b):
        difference_ms = (b_ms or 0) - (a_ms or 0)
        if work_ratio and a_ms:
            work_ms = a_ms * (work_ratio - 1)
            pace_ms = difference_ms - work_ms
    return Pair(
        a_name=label(a) if a else None,
        b_name=label(b) if b else None,
        op=lead(match.a or match.b).op,
        paired_by=match.basis,
        a_layers=[row.name for row in match.a],
        b_layers=[row.name for row in match.b],
        a_position=a.position if a else None,
        b_position=b.position if b else None,
        a_shape=a.shape if a else None,
        b_shape=b.shape if b else None,
        a_ms=a_ms,
        b_ms=b_ms,
        a_mflops=_mflops(match.a),
        b_mflops=_mflops(match.b),
        difference_ms=difference_ms,
        work_ms=work_ms,
        pace_ms=pace_ms,
        work_unit=work_unit,
        work_ratio=work_ratio,
        pace_ratio=ratio(ratio(b_ms, a_ms), work_ratio),
        notes=_notes(match),
    )


def largest_first(pairs: Iterable[Pair]) -> list[Pair]:
    return sorted(pairs, key=lambda pair: -abs(pair.difference_ms or 0))


def _part(kind: PartKind, text: str, pairs: Sequence[Pair]) -> list[Part]:
    return [Part(kind, text, fsum(pair.difference_ms or 0 for pair in pairs))] if pairs else []


def _unpaired(kind: PartKind, side: str, pairs: Sequence[Pair]) -> list[Part]:
    layers = count(sum(len(pair.a_layers or pair.b_layers) for pair in pairs), "layer")
    mflops = sum(pair.a_mflops or pair.b_mflops or 0 for pair in pairs)
    work = f", doing {figure(mflops)} MFLOPs" if mflops else ""
    return _part(kind, f"{layers} only in {side}{work}", pairs)


def _completed(parts: list[Part], pairs: Sequence[Pair], difference_ms: float) -> list[Part]:
    """What no timed layer accounts for is a part too, so the parts add up exactly."""
    timed = [pair for pair in pairs if pair.difference_ms is not None]
    parts += _unpaired("only_a", "A", [pair for pair in timed if not pair.b_layers])
    parts += _unpaired("only_b", "B", [pair for pair in timed if not pair.a_layers])
    rest = "Outside any layer" + (", or in untimed ones" if len(timed) < len(pairs) else "")
    rest_ms = difference_ms - fsum(part.difference_ms for part in parts)
    return [*parts, Part("outside_layers", rest, rest_ms)]


def _timed_pairs(pairs: Iterable[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair.paired_by and pair.difference_ms is not None]


def by_cause(pairs: Sequence[Pair], difference_ms: float) -> list[Part]:
    split = [pair for pair in _timed_pairs(pairs) if pair.work_ms is not None]
    unsplit = [pair for pair in _timed_pairs(pairs) if pair.work_ms is None]
    parts = []
    if split:
        work_ms, pace_ms = fsum(p.work_ms or 0 for p in split), fsum(p.pace_ms or 0 for p in split)
        amount = "More work" if work_ms > 0 else "Less work" if work_ms else "The same work"
        pace = "Slower" if pace_ms > 0 else "Faster" if pace_ms else "As fast"
        parts = [Part("work", amount, work_ms), Part("pace", f"{pace} per unit of work", pace_ms)]
    parts += _part("unsplit", f"{count(len(unsplit), 'pair')} with no work to go by", unsplit)
    return _completed(parts, pairs, difference_ms)


def by_layer(pairs: Sequence[Pair], difference_ms: float) -> list[Part]:
    ordered = largest_first(_timed_pairs(pairs))
    named = [pair for pair in ordered[:_NAMED_PAIRS] if pair.difference_ms]
    others = ordered[len(named) :]
    parts = [Part("pair", pair.a_name or "", pair.difference_ms or 0) for pair in named]
    parts += _part("other_pairs", count(len(others), "other pair" if named else "pair"), others)
    return _completed(parts, pairs, difference_ms)


# Nearer than this, two figures are called the same.
_SAME = 0.02
_LEAST_OF_LARGEST = 0.1


def signed_ms(value: float) -> str:
    return ("+" if value > 0 else "−" if value else "") + ms(abs(value))


def totals(a_ms: float, b_ms: float) -> str:
    if abs(b_ms / a_ms - 1) < _SAME:
        return f"A and B take about the same time: {ms(a_ms)} and {ms(b_ms)}."
    how = (
        f"takes {times(b_ms / a_ms)} as long" if b_ms > a_ms else f"is {times(a_ms / b_ms)} as fast"
    )
    return f"B {how} as A: {ms(b_ms)} against {ms(a_ms)}."


def causes(parts: Sequence[Part]) -> str | None:
    ordered = sorted(parts, key=lambda part: -abs(part.difference_ms))
    if not ordered or not ordered[0].difference_ms:
        return None
    least_ms = abs(ordered[0].difference_ms) * _LEAST_OF_LARGEST
    said = [
        f"{part.label[0].lower()}{part.label[1:]} ({signed_ms(part.difference_ms)})"
        for part in ordered[:3]
        if abs(part.difference_ms) >= least_ms
    ]
    return f"The main {'part is' if len(said) == 1 else 'parts are'}: {'; '.join(said)}."


def doubt(parts: Sequence[Part], a_coverage: float, b_coverage: float) -> str | None:
    largest = max(parts, key=lambda part: abs(part.difference_ms))
    if largest.kind != "outside_layers" or not largest.difference_ms:
        return None
    return (
        f"The layers add up to {percent(a_coverage)} of A's latency and {percent(b_coverage)} of "
        "B's, so the profiles can't tell where most of the difference is."
    )


def _why(pair: Pair) -> str:
    if not pair.work_ratio or not pair.pace_ratio:
        return "Without its work, the profiles can't tell why."
    work = "the same" if abs(pair.work_ratio - 1) < _SAME else f"{times(pair.work_ratio)} the"
    pace = "as long" if abs(pair.pace_ratio - 1) < _SAME else f"{times(pair.pace_ratio)} as long"
    what = "does {} arithmetic" if pair.work_unit == "flops" else "moves {} bytes"
    return f"There, B {what.format(work)}, and takes {pace} per unit of work."


def largest_change(pairs: Sequence[Pair]) -> str | None:
    top = next(iter(largest_first(pairs)), None)
    if top is None or not top.difference_ms:
        return None
    if top.a_ms is None or top.b_ms is None:
        side, name = ("A", top.a_name) if top.a_layers else ("B", top.b_name)
        told = f"{name}, which takes {ms(abs(top.difference_ms))} and is only in {side}."
    else:
        renamed = "" if top.a_name == top.b_name else f", where it is {top.b_name}"
        told = f"{top.a_name}: {ms(top.a_ms)} in A, and {ms(top.b_ms)} in B{renamed}. {_why(top)}"
    notes = f" Note: {'; '.join(top.notes)}." if top.notes else ""
    return f"The largest change is in {told}{notes}"
