"""What the API's views share.

What the lab's routes share.
"""

from collections.abc import Collection
from typing import Any, TypeVar
from uuid import UUID

from django import forms
from django.db.models import Model, QuerySet
from drf_spectacular.utils import OpenApiParameter
from rest_framework.exceptions import NotFound, ParseError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from benchmarks_site.core.api.renderers import JsonRenderer
from benchmarks_site.core.pagination import NewestFirst
from benchmarks_site.fleet.models import Owner
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.jobs.errors import NotYet, Refusal
from benchmarks_site.results.models import Result
from benchmarks_site.results.query_fields import describe_errors
from benchmarks_site.results.rows import results_for_rows
from benchmarks_site.results.visibility import series_for_contributor, visible_results

ONLY_JSON = ("json",)
FORMATS = (*ONLY_JSON, "csv")
TABLE_FORMATS = (*FORMATS, "tex", "md")
PAGING = [
    OpenApiParameter("cursor", str, description="Taken from `next`."),
    OpenApiParameter(
        "page_size",
        {"type": "integer", "minimum": 1, "maximum": NewestFirst.max_page_size},
        default=NewestFirst.page_size,
    ),
]
_BOOLEANS = dict.fromkeys(("true", "1", "yes", "on"), True)
_BOOLEANS |= dict.fromkeys(("false", "0", "no", "off", ""), False)


class View(APIView):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> tuple[Any, str]:
        # `format` is ours to check, and an error is JSON whichever format was asked for.
        return JsonRenderer(), JsonRenderer.media_type


class NoSuchRoute(View):
    schema = None

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        raise NotFound("There is no such route. Routes end in a slash; see /api/v1/docs/.")


def check_query(
    request: Request,
    form: forms.Form,
    others: Collection[str] = (),
    formats: Collection[str] = FORMATS,
) -> str:
    """Returns the format asked for. A misspelt parameter is an error, not a filter ignored."""
    known = [*form.fields, *others, "format"]
    for name in request.query_params:
        if name not in known:
            raise ParseError(f"{name[:100]}: no such parameter. There are: {', '.join(known)}.")
    wanted = request.query_params.get("format") or "json"
    if wanted not in formats:
        raise ParseError(f"format: {wanted[:100]!r} is not one of: {', '.join(formats)}.")
    checked(form)
    return wanted


def checked(form: forms.BaseForm) -> dict[str, Any]:
    if not form.is_valid():
        raise ParseError(describe_errors(form.errors))
    return form.cleaned_data


def parse_boolean(name: str, text: str | None) -> bool:
    """Returns False for a value that is missing or empty, such as an unset shell variable."""
    word = (text or "").lower()
    if word not in _BOOLEANS:
        raise ParseError(f"{name}: It must be true or false.")
    return _BOOLEANS[word]


def find_result(request: Request, id: UUID, contributor: Owner | None = None) -> Result:
    """Raises NotFound. A `contributor` also finds its own results of private models."""
    results = visible_results(role_of(request))
    if contributor:
        results = results_for_rows().filter(series__in=series_for_contributor(contributor))
    result = results.filter(uuid=id).first()
    if result is None:
        raise NotFound(f"No result has the id {id}.")
    return result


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
