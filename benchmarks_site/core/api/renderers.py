"""Builds the API's replies: JSON, streamed CSV and files to download."""

from collections.abc import Iterable
from typing import Any

import msgspec
from django.http import HttpResponse, StreamingHttpResponse
from django.utils.http import content_disposition_header
from rest_framework.renderers import BaseRenderer

from benchmarks_site.core.csv_writer import csv_chunks

MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv; charset=utf-8",
    "tex": "application/x-tex",
    "md": "text/markdown; charset=utf-8",
    "pdf": "application/pdf",
    "svg": "image/svg+xml",
    "png": "image/png",
}
# GZipMiddleware leaves alone a reply that states its encoding. A stored file needs that to keep its
# length, and so that a download can resume at an offset into its bytes.
UNCOMPRESSED_HEADERS = {"Content-Encoding": "identity"}
# DRF's error messages are a subclass of str.
_ENCODER = msgspec.json.Encoder(enc_hook=str.__str__)


class JsonRenderer(BaseRenderer):
    """Encodes replies with msgspec, so that views can return structs and dataclasses."""

    media_type = "application/json"
    format = "json"
    charset = None

    def render(
        self, data: Any, accepted_media_type: Any = None, renderer_context: Any = None
    ) -> bytes:
        return _ENCODER.encode(data)


def csv_response(
    row_type: type[msgspec.Struct], rows: Iterable[msgspec.Struct], filename: str
) -> StreamingHttpResponse:
    """Streams structs as a CSV download, with a column for each field of `row_type`."""
    chunks = csv_chunks(row_type.__struct_fields__, map(msgspec.structs.astuple, rows))
    return csv_stream(chunks, filename)


def csv_stream(chunks: Iterable[str | bytes], filename: str) -> StreamingHttpResponse:
    """Streams text that is already CSV as a download."""
    response = StreamingHttpResponse(chunks, content_type=MEDIA_TYPES["csv"])
    response["Content-Disposition"] = content_disposition_header(True, filename) or ""
    return response


def file_response(content: bytes, format: str, stem: str) -> HttpResponse:
    """Returns a download named `stem.format`. The format is a key of `MEDIA_TYPES`."""
    response = HttpResponse(content, content_type=MEDIA_TYPES[format])
    response["Content-Disposition"] = content_disposition_header(True, f"{stem}.{format}") or ""
    return response
