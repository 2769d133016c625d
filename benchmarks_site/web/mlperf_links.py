"""The way from a chart to its model's MLPerf® results, which the default axes can seldom show."""

from dataclasses import dataclass
from urllib.parse import urlencode

from benchmarks_site.reports.chart import Chart
from benchmarks_site.reports.grouping import group_by
from benchmarks_site.results.mlperf import SCENARIOS, SUITE, entry_of
from benchmarks_site.results.rows import ResultRow


@dataclass(frozen=True)
class ScenarioLinks:
    name: str
    count: int
    is_current: bool
    # Query strings. There is a chart only where results have the figures for one.
    listing: str
    cost_chart: str | None
    energy_chart: str | None


def _links(chart: Chart, name: str, rows: list[ResultRow]) -> ScenarioLinks:
    asked = {"model": chart.query.model.name, "suite": SUITE, "mlperf_scenario": name}
    latency = SCENARIOS[name].latency
    timed = [r for r in rows if r.status == "ok" and getattr(r, f"latency_{latency}_ms", None)]
    # The official tables have no throughput beside a latency, so no cost per item.
    per_item = all(row.throughput_per_s for row in timed)
    has_energy = any(row.power_w or entry_of(row.options).mj_per_query for row in timed)

    def chart_of(cost: str) -> str:
        return urlencode({**asked, "latency": latency, "cost": cost})

    return ScenarioLinks(
        name,
        len(rows),
        name == chart.query.mlperf_scenario,
        urlencode(asked),
        chart_of("usd_per_million" if per_item else "usd_per_hour") if timed else None,
        chart_of("joules") if has_energy else None,
    )


def scenario_links(chart: Chart) -> list[ScenarioLinks]:
    rows = [*chart.points, *(exclusion.row for exclusion in chart.excluded)]
    ours = {row.id: row for row in rows if row.suite == SUITE}.values()
    groups = group_by(ours, lambda row: entry_of(row.options).scenario)
    return [_links(chart, name, groups[name]) for name in SCENARIOS if name in groups]
