"""The base class of the API's views, its error replies, and the checks of a query."""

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
from benchmarks_site.core.pagination import NewestFirst
from benchmarks_site.core.query_fields import describe_errors

RowT = TypeVar("RowT", bound=Model)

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


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    """Turns an error into the reply `{"detail": "one line that names the cause"}`."""
    if isinstance(error, RequestError):
        headers = {"Retry-After": str(error.retry_after_s)} if error.retry_after_s else None
        return Response({"detail": str(error)}, status=error.status_code, headers=headers)
    # Django would answer these three with a page that names no cause.
    if isinstance(error, TooManyFieldsSent):
        most = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
        return Response({"detail": f"There are more than {most:,} parameters."}, status=400)
    if isinstance(error, TooManyFilesSent):
        return Response({"detail": str(error)}, status=400)
    if isinstance(error, RequestDataTooBig):
        limit = f"{(settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0) / 2**20:g} MiB"
        return Response({"detail": f"The form's text is over the limit of {limit}."}, status=413)
    return exception_handler(error, context)


class View(APIView):
    """Writing needs a staff token, unless a subclass sets `writer_role` to a lower role."""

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


def check_list_query(request: Request, form: forms.Form | None = None) -> dict[str, Any]:
    form = form or forms.Form({})
    check_query(request, form, [parameter.name for parameter in PAGING], ONLY_JSON)
    return {name: value for name, value in form.cleaned_data.items() if value not in (None, "")}


def page_of(rows: QuerySet[RowT], request: Request) -> tuple[list[RowT], str | None]:
    pages = NewestFirst()
    return pages.paginate_queryset(rows, request) or [], pages.get_next_link()


def find_by_id(rows: QuerySet[RowT], pk: int, what: str) -> RowT:
    found = rows.filter(pk=pk).first()
    if found is None:
        raise NotFound(f"No {what} has this id.")
    return found
