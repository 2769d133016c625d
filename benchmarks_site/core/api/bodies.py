"""Reads requests' bodies, each within its limit."""

import json
from contextlib import AbstractContextManager, nullcontext
from threading import Lock
from typing import TypeVar

import msgspec
from rest_framework.exceptions import ParseError
from rest_framework.request import Request

from benchmarks_site.core.api import schema
from benchmarks_site.core.encodings import UNICODE_ENCODINGS, decode_bytes
from benchmarks_site.core.errors import TooLarge
from benchmarks_site.core.json_checks import JsonLimits, check_storable, with_field_first

BodyT = TypeVar("BodyT")
MAX_BODY_BYTES = 2**20
# 32 MiB of real samples are under 6 million values, and of real layers, 320,000 arrays and objects.
JSON_LIMITS = JsonLimits(values=8_000_000, containers=500_000)
_LARGE_BYTES = 2 * 2**20
_ONE_LARGE_AT_A_TIME = Lock()


def turn_for(request: Request) -> AbstractContextManager[object]:
    """A large body can take 500 MB once parsed, and two threads would parse no faster than one."""
    stated = str(request.META.get("CONTENT_LENGTH", ""))
    is_large = stated.isdecimal() and int(stated) > _LARGE_BYTES
    return _ONE_LARGE_AT_A_TIME if is_large else nullcontext()


def _read_bytes(request: Request, limit_bytes: int) -> bytes:
    # Read as a stream, so that Django's smaller limit for forms stays in place.
    body: bytes = request.stream.read(limit_bytes + 1) if request.stream else b""
    if len(body) > limit_bytes:
        raise TooLarge(f"The body is larger than the limit of {limit_bytes / 2**20:g} MiB.")
    return body


def _parse_json(body: str) -> object:
    """Parses a request's body, or raises ParseError with the line and column of the fault."""
    # Unlike msgspec, the standard parser lets NaN through to a check that can name the field.
    try:
        return json.loads(body)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ParseError(f"The body is not JSON: {error.msg} at {place}") from None
    except (ValueError, RecursionError) as error:
        raise ParseError(f"The body is not JSON that can be read: {error}") from None


def read_json(request: Request, limit_bytes: int) -> object:
    decoded = decode_bytes(_read_bytes(request, limit_bytes), UNICODE_ENCODINGS)
    if decoded is None:
        raise ParseError("The body is not JSON, because it is not text in UTF-8.")
    body = str(decoded)
    if excess := JSON_LIMITS.excess_in(body):
        raise TooLarge(f"The body holds {excess}.")
    return _parse_json(body)


def read_body(request: Request, kind: type[BodyT]) -> BodyT:
    sent = read_json(request, MAX_BODY_BYTES)
    try:
        check_storable(sent)
        return msgspec.convert(sent, kind)
    except ValueError as error:
        raise ParseError(with_field_first(error)) from None


def takes(kind: type) -> dict[str, dict[str, str]]:
    return {"application/json": schema.ref(kind)}
