"""Reads requests' bodies, each within its limit."""

from typing import TypeVar

import msgspec
from rest_framework.exceptions import ParseError
from rest_framework.request import Request

from benchmarks_site.api import schema
from benchmarks_site.api.errors import TooLarge
from benchmarks_site.fleet.models import Owner, Token
from benchmarks_site.results.documents import check_storable, parse_json

BodyT = TypeVar("BodyT")
MAX_BODY_BYTES = 2**20


def read_bytes(request: Request, limit_bytes: int) -> bytes:
    # Read as a stream, so that Django's smaller limit for forms stays in place.
    body: bytes = request.stream.read(limit_bytes + 1) if request.stream else b""
    if len(body) > limit_bytes:
        raise TooLarge(f"The body is larger than the limit of {limit_bytes / 2**20:g} MiB.")
    return body


def read_body(request: Request, kind: type[BodyT]) -> BodyT:
    sent = parse_json(read_bytes(request, MAX_BODY_BYTES))
    try:
        check_storable(sent)
        return msgspec.convert(sent, kind)
    except ValueError as error:
        problem, _, path = str(error).rpartition(" - at `$.")
        raise ParseError(f"{path.rstrip('`')}: {problem}" if problem else path) from None


def takes(kind: type) -> dict[str, dict[str, str]]:
    return {"application/json": schema.ref(kind)}


def sender(request: Request) -> Owner:
    assert isinstance(request.auth, Token)
    return request.auth.owner
