from typing import Any, TypeVar

from django.core.paginator import Page, Paginator
from django.db.models import Model, QuerySet
from django.http import HttpRequest

RowT = TypeVar("RowT", bound=Model)
_PAGE_ROWS = 50


def newest_first(rows: QuerySet[RowT], request: HttpRequest) -> "Page[Any]":
    return Paginator(rows.order_by("-pk"), _PAGE_ROWS).get_page(request.GET.get("page"))
