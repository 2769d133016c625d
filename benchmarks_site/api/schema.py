"""Builds the OpenAPI description from the same classes and forms that do the work."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from django import forms
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse

from benchmarks_site.api import replies
from benchmarks_site.api.base import FORMATS
from benchmarks_site.api.formats import MEDIA_TYPES
from benchmarks_site.reports.fields import ManyValues

_REF = "#/components/schemas/{name}"
# Each type that a route mentions, in the order that they were met.
_types: dict[type, None] = {}


def ref(kind: type) -> dict[str, str]:
    _types[kind] = None
    return {"$ref": _REF.format(name=kind.__name__)}


def reply(kind: type, description: str) -> OpenApiResponse:
    return OpenApiResponse(ref(kind), description)


def error(description: str) -> OpenApiResponse:
    return reply(replies.Error, description)


def json_or_csv(kind: type) -> dict[Any, OpenApiResponse]:
    return {
        (200, "application/json"): reply(kind, "The answer."),
        (200, "text/csv"): OpenApiResponse({"type": "string"}, "The same rows, with `format=csv`."),
        400: error("A parameter or its value is unknown."),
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


def query_parameters(
    fields: Mapping[str, forms.Field], formats: Sequence[str] = FORMATS
) -> list[OpenApiParameter]:
    return [
        *(
            OpenApiParameter(
                name,
                float if isinstance(field, forms.FloatField) else str,
                description=str(field.help_text),
                many=isinstance(field, ManyValues) or None,
            )
            for name, field in fields.items()
        ),
        OpenApiParameter("format", str, enum=formats, default="json"),
    ]


def add_components(result: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
    _, components = msgspec.json.schema_components(list(_types), ref_template=_REF)
    result["components"].setdefault("schemas", {}).update(components)
    return result
