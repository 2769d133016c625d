"""Splits long lists into pages: numbered ones for people, and cursor-based ones for the API."""

from typing import Any, TypeVar

from django.core.paginator import Page, Paginator
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from rest_framework.exceptions import NotFound, ParseError
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request

from benchmarks_site.core.bulk import filter_by_ids

RowT = TypeVar("RowT", bound=Model)

_PAGE_ROWS = 50


def slice_rows(
    rows: QuerySet[RowT], start: int, stop: int, total: int | None = None
) -> QuerySet[RowT]:
    """Returns `rows[start:stop]`, without joining the skipped rows to other tables.

    It reads the ids first, and then fetches only those rows, so the ordering must have no ties.
    Given the `total` number of rows, it counts from whichever end is nearer. A plain slice makes
    a late page of a million results 20 to 70 times slower.
    """
    ids = rows.values_list("pk", flat=True)
    if total is not None and total - start < stop:
        ids, start, stop = ids.reverse(), max(0, total - stop), max(0, total - start)
    return filter_by_ids(rows, ids[start:stop])


class IdsFirstPaginator(Paginator[Any]):
    """A paginator that finds a page's ids before its rows, which keeps late pages quick."""

    def page(self, number: int | str) -> Page[Any]:
        number = self.validate_number(number)
        rows: Any = self.object_list
        start = (number - 1) * self.per_page
        return Page(slice_rows(rows, start, start + self.per_page, self.count), number, self)


class NewestFirstPagination(CursorPagination):
    """Pages the API by id, so the last page is as quick as the first and uploads move no rows."""

    ordering = "-pk"
    page_size: int = 100
    max_page_size: int = 1000

    def get_page_size(self, request: Request) -> int:
        text = request.query_params.get("page_size") or str(self.page_size)
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= self.max_page_size):
            raise ParseError(f"page_size: {text[:20]!r} is not from 1 to {self.max_page_size}.")
        return int(text)

    def decode_cursor(self, request: Request) -> Cursor | None:
        try:
            cursor = super().decode_cursor(request)
            if cursor and cursor.position is not None:
                int(cursor.position)
        except (NotFound, ValueError):
            raise ParseError("cursor: It is not valid. Copy it from the `next` link.") from None
        return cursor


def newest_first_page(rows: QuerySet[RowT], request: HttpRequest) -> "Page[Any]":
    """Returns the numbered page that the request's `page` parameter names, newest rows first."""
    return Paginator(rows.order_by("-pk"), _PAGE_ROWS).get_page(request.GET.get("page"))
