"""A chart as JSON and CSV, with nothing rounded."""

from dataclasses import asdict

import msgspec

from benchmarks_site.analysis.cost import Assumptions
from benchmarks_site.reports.chart import Chart, Point
from benchmarks_site.reports.exports import credits
from benchmarks_site.tabular.writing import csv_chunks


class Excluded(msgspec.Struct):
    id: str
    reason: str


class Pareto(msgspec.Struct):
    """`hidden_count` is how many results the query's own filters hid.

    `notes`, `sources` and `prices` are what to print with the points.
    """

    model: str
    shape: str | None
    latency: str
    cost: str
    assumptions: Assumptions
    points: list[Point]
    excluded: list[Excluded]
    hidden_count: int
    notes: list[str]
    sources: list[str]
    prices: list[str]


def chart_json(chart: Chart) -> bytes:
    query = chart.query
    return msgspec.json.encode(
        Pareto(
            model=query.model.name,
            shape=query.shape or None,
            latency=query.latency,
            cost=query.cost,
            assumptions=query.assumptions,
            points=chart.points,
            excluded=[Excluded(item.row.id, item.reason) for item in chart.excluded],
            hidden_count=chart.hidden_count,
            notes=credits.notes(chart),
            sources=credits.sources(chart),
            prices=credits.prices(chart),
        )
    )


def chart_csv(chart: Chart) -> bytes:
    """What holds for the whole chart is repeated in each row, so that the file is one grid."""
    shared = {
        "latency_statistic": chart.query.latency,
        **{f"assumed_{name}": value for name, value in asdict(chart.query.assumptions).items()},
        "footnote": credits.footnotes(chart.points),
    }
    rows = ((*msgspec.structs.astuple(point), *shared.values()) for point in chart.points)
    return "".join(csv_chunks([*Point.__struct_fields__, *shared], rows)).encode()
