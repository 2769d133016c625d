"""Defines the API's base view and error replies, and validates query parameters."""

from collections.abc import Collection
from typing import Any, TypeVar

from django import forms
from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.db.models import Model, QuerySet
from drf_spectacular.utils import OpenApiParameter
from rest_framework.exceptions import NotFound, ParseError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView, exception_handler

from benchmarks_site.core.api.renderers import JsonRenderer
from benchmarks_site.core.errors import RequestError
from benchmarks_site.core.pagination import NewestFirstPagination
from benchmarks_site.core.query_fields import describe_errors

RowT = TypeVar("RowT", bound=Model)

ONLY_JSON = ("json",)
FORMATS = (*ONLY_JSON, "csv")
TABLE_FORMATS = (*FORMATS, "tex", "md")
PAGING_PARAMETERS = [
    OpenApiParameter("cursor", str, description="Copy it from the `next` link of a reply."),
    OpenApiParameter(
        "page_size",
        {"type": "integer", "minimum": 1, "maximum": NewestFirstPagination.max_page_size},
        default=NewestFirstPagination.page_size,
    ),
]
_BOOLEANS = dict.fromkeys(("true", "1", "yes", "on"), True)
_BOOLEANS |= dict.fromkeys(("false", "0", "no", "off", ""), False)


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    """Turns an exception into the reply `{"detail": "one line that names the cause"}`."""
    if isinstance(error, RequestError):
        headers = {"Retry-After": str(error.retry_after_s)} if error.retry_after_s else None
        return Response({"detail": str(error)}, status=error.status_code, headers=headers)
    # Django would answer these three with a page that names no cause.
    if isinstance(error, TooManyFieldsSent):
        max_fields = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
        return Response({"detail": f"There are more than {max_fields:,} parameters."}, status=400)
    if isinstance(error, TooManyFilesSent):
        return Response({"detail": str(error)}, status=400)
    if isinstance(error, RequestDataTooBig):
        limit = f"{(settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0) / 2**20:g} MiB"
        return Response({"detail": f"The form's text is over the limit of {limit}."}, status=413)
    return exception_handler(error, context)


class BaseApiView(APIView):
    """Every API view derives from this class.

    Writing needs a staff token, unless a subclass sets `writer_role` to a lower role.
    """

    def perform_content_negotiation(self, request: Request, force: bool = False) -> tuple[Any, str]:
        # Each view checks `format` itself, and errors are JSON whichever format was requested.
        return JsonRenderer(), JsonRenderer.media_type


class NoSuchRoute(BaseApiView):
    """Answers an unknown address under /api/v1/ with a JSON error, whatever the method."""

    schema = None

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        raise NotFound("There is no such route. Routes end in a slash; see /api/v1/docs/.")


def check_query(
    request: Request,
    form: forms.Form,
    extra_names: Collection[str] = (),
    formats: Collection[str] = FORMATS,
) -> str:
    """Validates the query against `form`, and returns the name of the requested format.

    A parameter that is neither in the form nor in `extra_names` raises ParseError, so that a
    misspelt filter is not silently ignored.
    """
    known_names = [*form.fields, *extra_names, "format"]
    for name in request.query_params:
        if name not in known_names:
            raise ParseError(
                f"{name[:100]}: There is no such parameter. Use one of: {', '.join(known_names)}."
            )
    format_name = request.query_params.get("format") or "json"
    if format_name not in formats:
        raise ParseError(f"format: {format_name[:100]!r} is not one of: {', '.join(formats)}.")
    validate_form(form)
    return format_name


def validate_form(form: forms.BaseForm) -> dict[str, Any]:
    """Returns the form's cleaned data, or raises ParseError with all of its errors."""
    if not form.is_valid():
        raise ParseError(describe_errors(form.errors))
    return form.cleaned_data


def parse_boolean(name: str, text: str | None) -> bool:
    """Parses a true-or-false parameter, or raises ParseError.

    A missing or empty value, such as an unset shell variable, is False.
    """
    word = (text or "").lower()
    if word not in _BOOLEANS:
        raise ParseError(f"{name}: It must be true or false.")
    return _BOOLEANS[word]


def check_list_query(request: Request, form: forms.Form | None = None) -> dict[str, Any]:
    """Validates the query of a paged JSON list, and returns the filters that have a value."""
    form = form or forms.Form({})
    check_query(request, form, [parameter.name for parameter in PAGING_PARAMETERS], ONLY_JSON)
    return {name: value for name, value in form.cleaned_data.items() if value not in (None, "")}


def paginate(rows: QuerySet[RowT], request: Request) -> tuple[list[RowT], str | None]:
    """Returns the requested page of rows, newest first, and the URL of the next page if any."""
    paginator = NewestFirstPagination()
    return paginator.paginate_queryset(rows, request) or [], paginator.get_next_link()


def find_by_id(rows: QuerySet[RowT], pk: int, noun: str) -> RowT:
    """Returns the row with this id, or raises NotFound with a message that uses `noun`."""
    row = rows.filter(pk=pk).first()
    if row is None:
        raise NotFound(f"No {noun} has this id.")
    return row
