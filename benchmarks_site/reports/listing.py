"""The list of all results, with its filters."""

from collections.abc import Iterator
from typing import Any, get_args

import django_filters
from django.db.models import QuerySet

from benchmarks_site.fleet.roles import Role
from benchmarks_site.reports import fields
from benchmarks_site.results import mlperf
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import ResultRow, to_row
from benchmarks_site.results.visibility import only_visible
from runners import protocol

_ROWS_PER_QUERY = 2000


class _AnyOf(django_filters.Filter):  # type: ignore[misc]
    field_class = fields.ManyValues

    def __init__(self, field_name: str, parse: fields.Parser, **kwargs: Any) -> None:
        super().__init__(field_name, "in", parse=parse, **kwargs)


class _MlperfScenario(_AnyOf):
    def filter(self, results: QuerySet[Result], names: list[str]) -> QuerySet[Result]:
        if not names:
            return results
        stated = f"(^|;)scenario=({'|'.join(names)})(;|$)"
        return results.filter(series__suite=mlperf.SUITE, series__options__regex=stated)


class ResultFilter(django_filters.FilterSet):  # type: ignore[misc]
    model = _AnyOf("series__model", fields.parse_model, help_text="Names or aliases.")
    hardware = _AnyOf("series__hardware", fields.parse_hardware, help_text="Names or aliases.")
    variant = _AnyOf("series__variant", fields.parse_variant)
    runtime = _AnyOf("series__runtime", fields.parse_runtime)
    precision = _AnyOf("series__precision", fields.one_of(get_args(protocol.Precision)))
    batch = _AnyOf("series__batch", fields.parse_batch)
    suite = _AnyOf("series__suite", fields.one_of(get_args(protocol.Suite)))
    scenario = _AnyOf("series__scenario", fields.one_of(get_args(protocol.Scenario)))
    mlperf_scenario = _MlperfScenario("series__options", fields.parse_mlperf_scenario)
    timing_scope = _AnyOf("series__timing_scope", fields.one_of(get_args(protocol.TimingScope)))
    origin = _AnyOf("origin", fields.one_of(Result.Origin.values))
    status = _AnyOf("status", fields.one_of(Result.Status.values))

    def __init__(self, data: Any, queryset: QuerySet[Result], role: Role = Role.VISITOR) -> None:
        super().__init__(data, only_visible(queryset, role))
        fields.read_as(role, self.form)


def every_row(results: QuerySet[Result]) -> Iterator[ResultRow]:
    """Newest first, in pages by key, so that memory stays flat and no cursor is held open."""
    newest_first = page = results.order_by("-pk")
    while chunk := list(page[:_ROWS_PER_QUERY]):
        yield from map(to_row, chunk)
        page = newest_first.filter(pk__lt=chunk[-1].pk)
