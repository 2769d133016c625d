"""Finds the newest results that meet some conditions, whether few or all of a million do.

A planner can't tell how many will, and SQLite's has no statistics at all. So the newest results
are tried first, and if too few of those match, the rest are found through an index. Adding 0 to a
column keeps a planner from using it to choose another way.
"""

from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Exists, F, Max, OuterRef, QuerySet

from benchmarks_site.results.models import Result, Series

_TRIED_IN_ORDER = 50_000
# The results of so many are quicker to look up than all those of one origin are to go through.
_FEW_SERIES = 2000


def of_kind(
    results: QuerySet[Result], origins: Collection[str] = (), statuses: Collection[str] = ()
) -> QuerySet[Result]:
    """With none given, any will do. Both are always named, or the index would be of no use."""
    return results.filter(
        origin__in=origins or Result.Origin.values, status__in=statuses or Result.Status.values
    )


@dataclass(frozen=True)
class Search:
    """A condition that is left out holds for every result."""

    series: QuerySet[Series] | None = None
    origins: Collection[str] = ()
    statuses: Collection[str] = ()

    def _row_by_row(self) -> QuerySet[Result]:
        """Put as what is not wanted, which leads no planner to `results_by_kind`."""
        origins = [o for o in Result.Origin.values if self.origins and o not in self.origins]
        statuses = [s for s in Result.Status.values if self.statuses and s not in self.statuses]
        return Result.objects.exclude(origin__in=origins).exclude(status__in=statuses)

    def _in_order(self) -> QuerySet[Result]:
        if self.series is None:
            return self._row_by_row()
        return self._row_by_row().filter(Exists(self.series.filter(pk=OuterRef("series") + 0)))

    def _by_index(self) -> QuerySet[Result]:
        series = self.series
        if series is None:
            return of_kind(Result.objects.all(), self.origins, self.statuses)
        if not (self.origins or self.statuses) or not series[_FEW_SERIES:].exists():
            return self._row_by_row().filter(series__in=series)
        results = Result.objects.alias(its_series=F("series") + 0).filter(its_series__in=series)
        return of_kind(results, self.origins, self.statuses)

    def ids(self, count: int, past: int | None = None, *, rising: bool = False) -> list[int]:
        """The next so many after this id, or from the start. Newest first, unless `rising`."""
        end = (Result.objects.aggregate(last=Max("pk"))["last"] or 0) + 1
        start = (0 if rising else end) if past is None else max(0, min(past, end))
        if rising:
            sign, beyond, edge = "", "gt", start + _TRIED_IN_ORDER
            near = self._in_order().filter(pk__gt=start, pk__lte=edge)
        else:
            sign, beyond, edge = "-", "lt", start - _TRIED_IN_ORDER
            near = self._in_order().filter(pk__lt=start, pk__gte=edge)
        found = list(near.order_by(f"{sign}pk").values_list("pk", flat=True)[:count])
        if len(found) < count and 0 < edge < end:
            far = self._by_index().alias(place=F("pk") + 0).filter(**{f"place__{beyond}": edge})
            found += far.order_by(f"{sign}place").values_list("pk", flat=True)[: count - len(found)]
        return found
