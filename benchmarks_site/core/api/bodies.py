"""Reads and parses JSON request bodies, within limits on their size."""

import json
from contextlib import AbstractContextManager, nullcontext
from threading import Lock
from typing import TypeVar

import msgspec
from rest_framework.exceptions import ParseError
from rest_framework.request import Request

from benchmarks_site.core.api import schema
from benchmarks_site.core.encodings import UNICODE_ENCODINGS, decode_bytes
from benchmarks_site.core.errors import TooLargeError
from benchmarks_site.core.json_checks import JsonLimits, check_storable, describe_field_error

BodyT = TypeVar("BodyT")
_MAX_BODY_BYTES = 2**20
# A real upload of 32 MiB has under 6 million values if it is all samples, and 320,000 arrays and
# objects if it is all layers.
_JSON_LIMITS = JsonLimits(values=8_000_000, containers=500_000)
_LARGE_BODY_BYTES = 2 * 2**20
_LARGE_BODY_LOCK = Lock()


def large_body_lock(request: Request) -> AbstractContextManager[object]:
    """Returns a lock to hold while handling a large body. For a small body, it does nothing.

    A large body can take 500 MB once parsed, and two threads would parse no faster than one.
    """
    content_length = str(request.META.get("CONTENT_LENGTH", ""))
    is_large = content_length.isdecimal() and int(content_length) > _LARGE_BODY_BYTES
    return _LARGE_BODY_LOCK if is_large else nullcontext()


def _read_bytes(request: Request, limit_bytes: int) -> bytes:
    # Read as a stream, so that Django's smaller limit for forms stays in place.
    body: bytes = request.stream.read(limit_bytes + 1) if request.stream else b""
    if len(body) > limit_bytes:
        raise TooLargeError(f"The body is larger than the limit of {limit_bytes / 2**20:g} MiB.")
    return body


def _parse_json(body: str) -> object:
    """Parses a request's body, or raises ParseError with the line and column of the fault."""
    # Unlike msgspec, the standard parser lets NaN through to a check that can name the field.
    try:
        return json.loads(body)
    except json.JSONDecodeError as error:
        position = f"line {error.lineno}, column {error.colno}"
        raise ParseError(f"The body is not JSON: {error.msg} at {position}") from None
    except (ValueError, RecursionError) as error:
        raise ParseError(f"The body can't be read as JSON: {error}") from None


def read_json(request: Request, limit_bytes: int) -> object:
    """Returns the parsed body. Raises ParseError if it is not JSON, or TooLargeError."""
    decoded = decode_bytes(_read_bytes(request, limit_bytes), UNICODE_ENCODINGS)
    if decoded is None:
        raise ParseError("The body is not JSON, because it is not text in UTF-8.")
    body = str(decoded)
    if excess := _JSON_LIMITS.exceeded_limit(body):
        raise TooLargeError(f"The body holds {excess}.")
    return _parse_json(body)


def read_body(request: Request, body_type: type[BodyT]) -> BodyT:
    """Returns the body as an instance of `body_type`, or raises an error that names the field."""
    parsed = read_json(request, _MAX_BODY_BYTES)
    try:
        check_storable(parsed)
        return msgspec.convert(parsed, body_type)
    except ValueError as error:
        raise ParseError(str(describe_field_error(error))) from None


def request_schema(body_type: type) -> dict[str, dict[str, str]]:
    """Describes a JSON request body of this type, for the `request` of `extend_schema`."""
    return {"application/json": schema.ref(body_type)}
