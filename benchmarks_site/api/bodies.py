"""Reads requests' bodies, each within its limit."""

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


def read_bytes(request: Request, limit_bytes: int) -> bytes:
    # Read as a stream, so that Django's smaller limit for forms stays in place.
    body: bytes = request.stream.read(limit_bytes + 1) if request.stream else b""
    if len(body) > limit_bytes:
        mib, kib = limit_bytes // 2**20, limit_bytes // 2**10
        limit = f"{mib} MiB" if mib else f"{kib} KiB"
        raise TooLarge(f"The body is larger than the limit of {limit}.")
    return body


def read_body(request: Request, kind: type[BodyT]) -> BodyT:
    body = read_bytes(request, _LIMIT_BYTES)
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
