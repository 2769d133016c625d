"""Batch sweeps, for the hardware and model pages."""

from django.db.models import QuerySet

from benchmarks_site.reports.grouping import batch_sweeps, group_by
from benchmarks_site.results.bulk_rows import rows_of
from benchmarks_site.results.models import Result, Series
from benchmarks_site.results.rows import ResultRow


def latest_valid_rows(series: QuerySet[Series]) -> list[ResultRow]:
    return rows_of(Result.objects.filter(pk__in=series.values("latest_valid")).order_by("pk"))


def comparable_sweeps(rows: list[ResultRow], shape: str) -> list[list[ResultRow]]:
    """Synchronous runs at one shape, in the default suite. Highest throughput first."""
    sweeps = batch_sweeps(
        row
        for row in rows
        if (row.shape or "", row.scenario, row.suite) == (shape, "sync", "default")
        and row.origin != "estimated"
        and not row.disturbed
        and row.latency_mean_ms
        and row.throughput_per_s
    )
    return sorted(sweeps, key=lambda sweep: -max(row.throughput_per_s or 0 for row in sweep))


def best_of_each_hardware(sweeps: list[list[ResultRow]]) -> list[list[ResultRow]]:
    """The first sweep of each hardware that has more than one batch, or else simply its first."""
    groups = group_by(sweeps, lambda sweep: sweep[0].hardware).values()
    return [max(group, key=lambda sweep: len(sweep) > 1) for group in groups]
