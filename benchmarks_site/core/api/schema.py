"""Builds the OpenAPI description from the same classes and forms that do the work."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import msgspec
from django import forms
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse

from benchmarks_site.core.api.base import FORMATS
from benchmarks_site.core.api.renderers import MEDIA_TYPES
from benchmarks_site.core.query_fields import MAX_VALUES, Choices, ManyValues, parse_batch
from runners.protocol.result import MAX_COUNT

_REF = "#/components/schemas/{name}"
# Each type that a route mentions, in the order that they were met.
_types: dict[type, None] = {}


class Error(msgspec.Struct):
    detail: str


def ref(kind: type) -> dict[str, str]:
    _types[kind] = None
    return {"$ref": _REF.format(name=kind.__name__)}


def reply(kind: type, description: str) -> OpenApiResponse:
    return OpenApiResponse(ref(kind), description)


def error(description: str) -> OpenApiResponse:
    return reply(Error, description)


def json_or_csv(kind: type) -> dict[Any, OpenApiResponse]:
    return {
        (200, "application/json"): reply(kind, "The answer."),
        (200, "text/csv"): OpenApiResponse({"type": "string"}, "The same rows, with `format=csv`."),
    }


def in_formats(kind: type, formats: Sequence[str]) -> dict[Any, OpenApiResponse]:
    files = {
        (200, MEDIA_TYPES[name].partition(";")[0]): OpenApiResponse(
            {"type": "string", "format": "binary"}, f"A file, with `format={name}`."
        )
        for name in formats
        if name not in FORMATS
    }
    return json_or_csv(kind) | files


def _values_of(field: forms.Field) -> dict[str, Any]:
    parse = getattr(field, "parse", None)
    if isinstance(parse, Choices):
        return {"type": "string", "enum": list(parse.allowed)}
    if parse is parse_batch:
        return {"type": "integer", "minimum": 1, "maximum": MAX_COUNT}
    if isinstance(field, forms.ChoiceField):
        return {"type": "string", "enum": list(filter(None, dict(cast(Any, field.choices))))}
    if isinstance(field, forms.IntegerField):
        kind = "number" if isinstance(field, forms.FloatField) else "integer"
        return {"type": kind, "minimum": field.min_value, "maximum": field.max_value}
    return {"type": "string"}


def _parameter(name: str, field: forms.Field) -> OpenApiParameter:
    values = _values_of(field)
    if isinstance(field, ManyValues):
        values = {"type": "array", "items": values, "maxItems": MAX_VALUES}
    return OpenApiParameter(name, values, required=field.required, description=str(field.help_text))


def query_parameters(
    fields: Mapping[str, forms.Field], formats: Sequence[str] = FORMATS
) -> list[OpenApiParameter]:
    return [
        *(_parameter(name, field) for name, field in fields.items()),
        OpenApiParameter("format", str, enum=formats, default="json"),
    ]


def _shared_refusals(path: str, operation: dict[str, Any]) -> dict[int, str]:
    """What the middleware and the shared readers may answer, whichever the route."""
    refusals = {
        401: "The token is not valid, or there is none and one is needed.",
        403: "The token may not do this.",
        429: "Too many requests. Retry-After says how long to wait.",
        503: "The site is busy, its disk is full or its database is away. See Retry-After.",
    }
    if any(parameter["in"] == "query" for parameter in operation.get("parameters", [])):
        refusals[400] = "A parameter or its value is unknown."
    if "{" in path:
        refusals[404] = "There is no such thing, or it is private."
    if "requestBody" in operation:
        refusals |= {400: "A field is wrong.", 413: "The body is too large."}
    return refusals


def _complete(path: str, operation: dict[str, Any]) -> None:
    content = {"application/json": {"schema": ref(Error)}}
    shared = {
        str(status): {"content": content, "description": description}
        for status, description in _shared_refusals(path, operation).items()
    }
    operation["responses"] = dict(sorted((shared | operation["responses"]).items()))
    if "requestBody" in operation:
        operation["requestBody"]["required"] = True


def add_components(result: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
    for path, operations in result["paths"].items():
        for operation in operations.values():
            _complete(path, operation)
    _, components = msgspec.json.schema_components(list(_types), ref_template=_REF)
    result["components"].setdefault("schemas", {}).update(components)
    return result
