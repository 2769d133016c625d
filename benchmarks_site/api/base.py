"""What the API's views share."""

from collections.abc import Collection
from typing import Any
from uuid import UUID

from django import forms
from drf_spectacular.utils import OpenApiParameter
from rest_framework.exceptions import NotFound, ParseError
from rest_framework.request import Request
from rest_framework.views import APIView

from benchmarks_site.api.formats import JsonRenderer
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.reports.fields import describe_errors
from benchmarks_site.reports.paging import NewestFirst
from benchmarks_site.results.models import Result
from benchmarks_site.results.visibility import visible_results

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


def find_result(request: Request, id: UUID) -> Result:
    result = visible_results(role_of(request)).filter(uuid=id).first()
    if result is None:
        raise NotFound(f"No result has the id {id}.")
    return result
