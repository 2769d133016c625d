"""Numbered pages of long lists. Rows that are skipped are never joined to anything."""

from typing import Any, TypeVar

from django.core.paginator import Page, Paginator
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from rest_framework.exceptions import NotFound, ParseError
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request

from benchmarks_site.core.bulk import with_ids

RowT = TypeVar("RowT", bound=Model)


def part_of(
    rows: QuerySet[RowT], start: int, stop: int, total: int | None = None
) -> QuerySet[RowT]:
    """`rows[start:stop]`, of rows in a full order. With a total, it counts from the nearer end."""
    keys = rows.values_list("pk", flat=True)
    if total is not None and total - start < stop:
        keys, start, stop = keys.reverse(), max(0, total - stop), max(0, total - start)
    part = rows.all()
    # With its conditions, a planner might go through the whole list again.
    part.query.clear_where()
    return with_ids(part, keys[start:stop])


class KeysFirst(Paginator[Any]):
    def page(self, number: int | str) -> Page[Any]:
        number = self.validate_number(number)
        rows: Any = self.object_list
        start = (number - 1) * self.per_page
        return Page(part_of(rows, start, start + self.per_page, self.count), number, self)


class NewestFirst(CursorPagination):
    """Pages by key, so the last page is as quick as the first and uploads shift nothing."""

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
            raise ParseError("cursor: take this from the link to the next page.") from None
        return cursor


_PAGE_ROWS = 50


def newest_first(rows: QuerySet[RowT], request: HttpRequest) -> "Page[Any]":
    return Paginator(rows.order_by("-pk"), _PAGE_ROWS).get_page(request.GET.get("page"))
