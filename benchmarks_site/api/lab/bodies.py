"""Reads small JSON bodies into their classes."""

from typing import TypeVar

import msgspec
from rest_framework.exceptions import ParseError
from rest_framework.request import Request

from benchmarks_site.api import schema
from benchmarks_site.api.errors import TooLarge
from benchmarks_site.fleet.models import Owner, Token
from benchmarks_site.results.documents import parse_json

BodyT = TypeVar("BodyT")
_LIMIT_BYTES = 2**20


def read_body(request: Request, kind: type[BodyT]) -> BodyT:
    body = request.stream.read(_LIMIT_BYTES + 1) if request.stream else b""
    if len(body) > _LIMIT_BYTES:
        raise TooLarge("The body is larger than the limit of 1 MiB.")
    try:
        return msgspec.convert(parse_json(body), kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        problem, _, path = str(error).rpartition(" - at `$.")
        raise ParseError(f"{path.rstrip('`')}: {problem}" if problem else path) from None


def takes(kind: type) -> dict[str, dict[str, str]]:
    return {"application/json": schema.ref(kind)}


def sender(request: Request) -> Owner:
    assert isinstance(request.auth, Token)
    return request.auth.owner
