"""Short descriptions of a result and its input shapes, which tables, hovers and exports share.

Names the groups of points on a plot, and the winners in the sentence above it.
"""

import re
from collections.abc import Callable
from itertools import zip_longest

from benchmarks_site.charts.chart import Chart, Point
from benchmarks_site.charts.limits import LIMITS
from benchmarks_site.core.formatting import figure, usd
from benchmarks_site.core.grouping import group_by
from benchmarks_site.results import mlperf
from benchmarks_site.results.mlperf_footnote import is_unverified
from benchmarks_site.results.notes import NoteCode
from benchmarks_site.results.rows import ResultRow
from runners.benchmark.load import format_rate

ORIGINS = {
    "measured": "timed by a Paretoboard runner, with its checks",
    "reported": "posted or imported, not checked by us",
    "published": "from a cited public source",
    "estimated": "predicted, not run",
}
_TAGS = {
    NoteCode.UNTUNED: "untuned",
    NoteCode.PARTLY_TUNED: "partly tuned",
    NoteCode.PARTIAL_FALLBACK: "partial fallback",
    NoteCode.SELF_TIMED: "self-timed",
    NoteCode.SEEDED_CALIBRATION: "seeded calibration",
    NoteCode.SHAPE_ASSUMED: "shape assumed",
    NoteCode.OUTPUTS_UNCHECKED: "outputs unchecked",
    NoteCode.RANDOM_WEIGHTS: "random weights",
}
# The notes that a tag or a footnote stands for.
_SAID_BRIEFLY = {
    *_TAGS,
    *(NoteCode.LATENCY_DERIVED, NoteCode.THROUGHPUT_DERIVED),
    *(NoteCode.MLPERF_UNVERIFIED, NoteCode.MLPERF_LEGEND),
}
_NO_ENTRY = mlperf.Entry()
_MAX_WHO_CHARS = 40
_MAKER = re.compile(r"^(?:NVIDIA GeForce|NVIDIA|Intel) (?=\S)")


def without_maker(hardware: str) -> str:
    return _MAKER.sub("", hardware)


def hardware_in_brief(row: ResultRow) -> str:
    return f"{row.units} × " * (row.units > 1) + without_maker(row.hardware)


def at_load(row: ResultRow) -> str:
    """Empty for a result that had no rate."""
    return f"at {format_rate(row.rate_per_s)} requests/s" if row.rate_per_s else ""


def load_suffix(row: ResultRow) -> str:
    """For a label on a plot, which has little room."""
    return f", {format_rate(row.rate_per_s)}/s" if row.rate_per_s else ""


def _entry(row: ResultRow) -> mlperf.Entry:
    return mlperf.entry_of(row.series_options) if row.suite == mlperf.SUITE else _NO_ENTRY


def _category(entry: mlperf.Entry) -> str:
    """Names a category other than Available, which MLPerf®'s rules want shown beside the figure."""
    return {"available": "", "rdi": "RDI"}.get(entry.category, entry.category)


def label_suffix(row: ResultRow) -> str:
    """What sets a point apart from others of its hardware. MLPerf®'s rules want it on the plot."""
    if row.suite != mlperf.SUITE:
        return load_suffix(row)
    entry = _entry(row)
    division = entry.division if entry.division != "closed" else ""
    unverified = "unverified" * is_unverified(row)
    marks = [entry.round, division, _category(entry), entry.power and "power", unverified]
    return load_suffix(row) + "".join(f", {mark}" for mark in marks if mark)


def options_in_brief(row: ResultRow) -> str | None:
    """A submission's are many, and read better as words."""
    entry = _entry(row)
    if not entry.scenario:
        return row.options
    what = " ".join(filter(None, [entry.round, entry.division.capitalize(), entry.scenario]))
    # The footnote has it in full.
    who = entry.who if len(entry.who) <= _MAX_WHO_CHARS else f"{entry.who[: _MAX_WHO_CHARS - 1]}…"
    return ", ".join(filter(None, [who, what, entry.run and f"run {entry.run}"]))


def software(row: ResultRow) -> str:
    runtime = f"{row.runtime} {row.runtime_version or ''}".strip()
    precision = "precision unknown" if row.precision == "unknown" else row.precision
    return ", ".join(
        filter(
            None,
            [runtime, precision, options_in_brief(row), row.variant and f"model {row.variant}"],
        )
    )


def _whence(row: ResultRow) -> str:
    if row.origin == "published":
        return f"Published: {row.source} ({row.date.year})"
    return f"{row.origin.capitalize()} by {row.owner} on {row.date.isoformat()}"


def old_price_tag(pricing: str | None) -> str:
    """Only an old rental price is a limit, so an old purchase price goes by another name."""
    return "dated purchase price" if pricing == "own" else LIMITS["old_price"].tag


def caveats(row: ResultRow, *, with_rate: bool = True) -> list[str]:
    """Returns the tags that a reader should see before comparing this result with another."""
    entry = _entry(row)
    applies = {
        LIMITS["disturbed"].tag: row.disturbed,
        "unverified": is_unverified(row),
        "inferred, not run": entry.inferred,
        "power submission": entry.power,
        f"{_category(entry)} category": _category(entry),
        "items are tokens": entry.items == "tokens",
        at_load(row): with_rate and row.rate_per_s,
        f"{row.derived} derived": row.derived,
        "copies not timed": row.timing_scope == "device",
        **{tag: code in row.note_codes for code, tag in _TAGS.items()},
        "has warnings": row.warnings,
    }
    if isinstance(row, Point):
        limits = {LIMITS[code].tag: True for code in row.limits}
        applies = limits | applies
        applies |= {"not at its best": row.handicaps, "assumed price": row.price_is_assumed}
        applies.setdefault(old_price_tag(row.pricing), row.price_is_old)
    return [caveat for caveat, holds in applies.items() if holds]


def source_notes(row: ResultRow) -> list[str]:
    """Returns the first notes that no tag stands for."""
    notes = zip_longest(row.notes, row.note_codes)
    return [text for text, code in notes if code not in _SAID_BRIEFLY][:2]


def provenance(row: ResultRow) -> list[str]:
    """Lines for a hover: where the result is from, its caveats, and what its source says of it."""
    return [_whence(row), "; ".join(caveats(row)).capitalize(), *source_notes(row)]


# About what fits beside a model's name in a title.
MAX_TITLE_CHARS = 40


def shape_in_brief(shape: str) -> str:
    """Shortens a long list of inputs' shapes to its first, and a count of the others."""
    first, *others = shape.split(";")
    if len(shape) <= MAX_TITLE_CHARS or not others:
        return shape
    return f"{first} and {len(others)} more input{'s' if len(others) > 1 else ''}"


def software_in_brief(point: Point) -> str:
    return f"{point.runtime} {point.precision}"


def compares_software(chart: Chart) -> bool:
    """Whether all its points share their hardware, so that naming that tells none apart."""
    return (
        not chart.query.mlperf_scenario
        and len({(point.hardware, point.units) for point in chart.points}) == 1
        and len(set(map(software_in_brief, chart.points))) > 1
    )


def named_groups(
    chart: Chart, shorten: Callable[[str], str] = str
) -> list[tuple[str, list[Point]]]:
    subject = software_in_brief if compares_software(chart) else hardware_in_brief
    # Untuned runs get a name of their own, or they would pass for what the hardware can do.
    groups = group_by(
        chart.points,
        lambda p: (
            subject(p),
            label_suffix(p),
            NoteCode.UNTUNED in p.note_codes,
            p.hardware,
            p.pricing,
        ),
    )
    return [
        (shorten(name) + suffix + ", untuned" * is_untuned, points)
        for (name, suffix, is_untuned, *_), points in groups.items()
    ]


_UNITS = {"usd_per_million": " per million", "usd_per_hour": " an hour", "purchase_usd": ""}
_SUPERLATIVES = {
    "rent": "the cheapest to rent",
    "spot": "the cheapest at a spot price",
    "own": "the cheapest to own",
    None: "the thriftiest",
}


def hardware_label(row: ResultRow) -> str:
    return row.hardware if row.units == 1 else f"{row.units} × {row.hardware}"


def format_cost(point: Point) -> str:
    if point.cost_axis == "joules":
        return f"{figure(point.cost)} J per item"
    return usd(point.cost) + _UNITS[point.cost_axis]


def _setting(point: Point) -> str:
    load = f" and {format_rate(point.rate_per_s)} requests/s" if point.rate_per_s else ""
    return f" at batch {point.batch}{load}"


def headline(chart: Chart) -> list[tuple[str, Point, str]]:
    """Returns what each winner is best at, its point, and its figure."""
    contenders = [point for point in chart.points if point.can_win]
    if not contenders:
        return []
    fastest = contenders[0]
    winners = [("the fastest", fastest, f"{figure(fastest.latency_ms)} ms{_setting(fastest)}")]
    for pricing, superlative in _SUPERLATIVES.items():
        rivals = [point for point in contenders if point.pricing == pricing]
        if rivals:
            best = min(rivals, key=lambda point: point.cost)
            per_item = best.cost_axis in ("usd_per_million", "joules")
            detail = format_cost(best) + (_setting(best) if per_item else "")
            if best.price_is_assumed:
                detail += ", on an assumed price"
            winners.append((superlative, best, detail))
    if compares_software(chart):
        return [(best, p, f"{software_in_brief(p)}, {detail}") for best, p, detail in winners]
    return winners
