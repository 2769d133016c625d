"""A comparison in words."""

from collections.abc import Sequence

from benchmarks_site.analysis.layers.difference import Pair, Part, largest_first
from benchmarks_site.analysis.layers.phrases import ms, percent, times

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
