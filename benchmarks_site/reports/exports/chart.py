"""A chart in each of the formats that it can be downloaded in."""

from collections import Counter
from pathlib import Path

from benchmarks_site.analysis.layers.phrases import count
from benchmarks_site.reports.chart import Chart
from benchmarks_site.reports.exports.chart_table import chart_table
from benchmarks_site.reports.exports.figure import draw_figure, figure_data
from benchmarks_site.reports.exports.records import chart_csv, chart_json
from benchmarks_site.reports.exports.writers import write_table

FIGURE_FORMATS = ("pdf", "svg", "png")
CHART_FORMATS = ("json", "csv", "tex", "md", *FIGURE_FORMATS)
# It needs only Matplotlib, so a copy redraws `figure_data` anywhere.
DRAWING_SCRIPT = Path(__file__).with_name("drawing.py")


class EmptyChartError(Exception):
    """There are no points for a table or a figure. The message says why."""


def why_empty(chart: Chart) -> str:
    sentences = [f"Nothing to export: no results of {chart.query.model.label} match this query."]
    if chart.hidden_count:
        sentences.append(f"The filters hide {count(chart.hidden_count, 'result')}.")
    for reason, number in Counter(item.reason for item in chart.excluded).most_common(3):
        sentences.append(f"Left out, {count(number, 'result')}: {reason.rstrip('.')}.")
    return " ".join(sentences)


def export_chart(chart: Chart, format: str, *, width: int = 1, notes: bool = True) -> bytes:
    """The options are `figure_data`'s. Only JSON and CSV can be empty: see EmptyChartError."""
    if format == "json":
        return chart_json(chart)
    if format == "csv":
        return chart_csv(chart)
    if not chart.points:
        raise EmptyChartError(why_empty(chart))
    if format in FIGURE_FORMATS:
        return draw_figure(figure_data(chart, width=width, notes=notes), format)
    return write_table(chart_table(chart), format)
