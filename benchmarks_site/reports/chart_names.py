"""The groups of points that a plot joins and labels, on the page and in print."""

from collections.abc import Callable

from benchmarks_site.reports.chart import Chart, Point
from benchmarks_site.reports.grouping import group_by
from benchmarks_site.reports.wording import hardware_in_brief, label_suffix
from benchmarks_site.results.labels import UNTUNED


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
        lambda p: (subject(p), label_suffix(p), UNTUNED in p.notes, p.hardware, p.pricing),
    )
    return [
        (shorten(name) + suffix + ", untuned" * is_untuned, points)
        for (name, suffix, is_untuned, *_), points in groups.items()
    ]
