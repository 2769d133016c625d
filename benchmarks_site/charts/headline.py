"""Names the groups of points on a plot, and the winners in the sentence above it."""

from collections.abc import Callable

from benchmarks_site.charts.chart import Chart, Point
from benchmarks_site.charts.descriptions import hardware_in_brief, label_suffix
from benchmarks_site.core.formatting import figure, usd
from benchmarks_site.results.notes import NoteCode
from benchmarks_site.results.rows import ResultRow, group_by
from runners.benchmark.load import format_rate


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
