"""The list of all results, with its filters."""

from collections.abc import Iterator
from functools import partial
from typing import Any, get_args

import django_filters
from django.db.models import QuerySet
from rest_framework.request import Request

from benchmarks_site.catalog.lookup import find
from benchmarks_site.catalog.models import Model
from benchmarks_site.core.bulk import with_ids
from benchmarks_site.core.csv_writer import Columns
from benchmarks_site.core.pagination import NewestFirst
from benchmarks_site.core.query_fields import ManyValues, Parser, one_of, parse_batch
from benchmarks_site.fleet.models import Owner
from benchmarks_site.fleet.roles import Role
from benchmarks_site.results import mlperf, query_fields
from benchmarks_site.results.models import Result, Series
from benchmarks_site.results.newest_first import Search
from benchmarks_site.results.rows import CSV_FIELDS, ResultRow, columns_of, rows_of
from benchmarks_site.results.search import SearchField, matching_series
from benchmarks_site.results.visibility import series_for_contributor, visible_series
from runners.protocol import result

_ROWS_PER_QUERY = 2000


class _AnyOf(django_filters.Filter):  # type: ignore[misc]
    field_class = ManyValues

    def __init__(self, field_name: str, parse: Parser, **kwargs: Any) -> None:
        super().__init__(field_name, "in", parse=parse, **kwargs)


class _MlperfScenario(_AnyOf):
    def filter(self, series: QuerySet[Series], names: list[str]) -> QuerySet[Series]:
        if not names:
            return series
        return series.filter(suite=mlperf.SUITE, options__scenario__in=names)


class _OfResult(_AnyOf):
    def filter(self, series: QuerySet[Series], values: list[str]) -> QuerySet[Series]:
        return series


class _Words(django_filters.Filter):  # type: ignore[misc]
    field_class = SearchField

    def filter(self, series: QuerySet[Series], text: str) -> QuerySet[Series]:
        return matching_series(series, text, self.parent.role)


def _parse_own_model(contributor: Owner, text: str) -> Model:
    own = find(Model, text)
    if own and Series.objects.filter(model=own, owner=contributor).exists():
        return own
    return query_fields.parse_model(text)


class ResultFilter(django_filters.FilterSet):  # type: ignore[misc]
    """Its `qs` is of series. `search` adds what is asked of the results themselves."""

    model = _AnyOf("model", query_fields.parse_model, help_text="Names or aliases.")
    hardware = _AnyOf("hardware", query_fields.parse_hardware, help_text="Names or aliases.")
    variant = _AnyOf("variant", query_fields.parse_variant)
    runtime = _AnyOf("runtime", query_fields.parse_runtime)
    precision = _AnyOf("precision", one_of(get_args(result.Precision)))
    batch = _AnyOf("batch", parse_batch)
    suite = _AnyOf("suite", one_of(get_args(result.Suite)))
    scenario = _AnyOf("scenario", one_of(get_args(result.Scenario)))
    mlperf_scenario = _MlperfScenario("options", query_fields.parse_mlperf_scenario)
    timing_scope = _AnyOf("timing_scope", one_of(get_args(result.TimingScope)))
    origin = _OfResult("origin", one_of(Result.Origin.values))
    status = _OfResult("status", one_of(Result.Status.values))
    q = _Words(help_text="Words to find in the model, hardware, runtime and precision.")

    def __init__(
        self, data: Any, role: Role = Role.VISITOR, contributor: Owner | None = None
    ) -> None:
        """A `contributor` also finds its own results, and may name their models."""
        series = series_for_contributor(contributor) if contributor else visible_series(role)
        super().__init__(data, series)
        self.role = role
        query_fields.read_as(role, self.form)
        if contributor:
            self.form.fields["model"].parse = partial(_parse_own_model, contributor)

    def search(self) -> Search:
        """Call once the form is valid."""
        given = self.form.cleaned_data
        series = self.qs if self.qs.query.has_filters() else None
        return Search(series, given["origin"], given["status"])


def _newest_first(ids: list[int]) -> QuerySet[Result]:
    return with_ids(Result.objects.order_by("-pk"), ids)


class ResultPages(NewestFirst):
    def rows(self, search: Search, request: Request) -> list[ResultRow]:
        """Raises ParseError. Only the ids that the page can hold are paged."""
        size, cursor = self.get_page_size(request), self.decode_cursor(request)
        offset, rising, position = cursor or (0, False, None)
        ids = search.ids(
            offset + size + 1, None if position is None else int(position), rising=rising
        )
        page: Any = self.paginate_queryset(_newest_first(ids).values("pk"), request)
        return rows_of(_newest_first([row["pk"] for row in page]))


def every_row(search: Search) -> Iterator[Columns]:
    """Newest first, in pages by key, so that memory stays flat and no cursor is held open."""
    last = None
    while ids := search.ids(_ROWS_PER_QUERY, last):
        yield columns_of(_newest_first(ids), CSV_FIELDS)
        last = ids[-1]
