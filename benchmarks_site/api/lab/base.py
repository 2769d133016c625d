"""What the lab's routes share."""

from typing import Any, TypeVar

from django import forms
from django.db.models import Model, QuerySet
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.api.base import ONLY_JSON, PAGING, View, check_query
from benchmarks_site.fleet.roles import Role
from benchmarks_site.jobs.errors import NotYet, Refusal
from benchmarks_site.reports.paging import NewestFirst

RowT = TypeVar("RowT", bound=Model)


class LabView(View):
    writer_role = Role.MEMBER

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, Refusal):
            return Response({"detail": str(exc)}, status=409 if isinstance(exc, NotYet) else 400)
        return super().handle_exception(exc)


def check_list_query(request: Request, form: forms.Form | None = None) -> dict[str, Any]:
    form = form or forms.Form({})
    check_query(request, form, [parameter.name for parameter in PAGING], ONLY_JSON)
    return {name: value for name, value in form.cleaned_data.items() if value not in (None, "")}


def page_of(rows: QuerySet[RowT], request: Request) -> tuple[list[RowT], str | None]:
    pages = NewestFirst()
    return pages.paginate_queryset(rows, request) or [], pages.get_next_link()


def one_of(rows: QuerySet[RowT], pk: int, what: str) -> RowT:
    found = rows.filter(pk=pk).first()
    if found is None:
        raise NotFound(f"No {what} has this id.")
    return found
