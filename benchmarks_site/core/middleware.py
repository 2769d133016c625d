"""The content security policy: nothing inline, and nothing from another host.

Compresses pages, tables, scripts and stylesheets, but not files.
"""

import gzip
import zlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, cast

from django.http import FileResponse, HttpRequest, HttpResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.middleware.gzip import GZipMiddleware, re_accepts_gzip
from whitenoise.middleware import WhiteNoiseMiddleware

from benchmarks_site.core.plotly_bundle import BUNDLE, quick_to_start, style_hashes

View = Callable[[HttpRequest], HttpResponse]


def content_security_policy(get_response: View) -> View:
    policy = "; ".join(
        [
            "default-src 'self'",
            f"style-src 'self' {' '.join(style_hashes())}",
            # Plotly saves a picture by way of a blob.
            "img-src 'self' data: blob:",
            "object-src 'none'",
            "base-uri 'none'",
            "form-action 'self'",
            "frame-ancestors 'none'",
        ]
    )

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.headers["Content-Security-Policy"] = policy
        return response

    return middleware


_FILES = ("application/octet-stream", "application/zip", "image/png")
_CODE = ("text/javascript", "text/css")


def _quickly(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """At Django's level, compressing takes a quarter of a large export's time."""
    packer = zlib.compressobj(level=1, wbits=16 + zlib.MAX_WBITS)
    for chunk in chunks:
        yield packer.compress(chunk) + packer.flush(zlib.Z_SYNC_FLUSH)
    yield packer.flush()


class CompressText(GZipMiddleware):
    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        # Weights hardly shrink, and a download resumes by offsets into the bytes as they are.
        is_file = response.get("Content-Type", "").startswith(_FILES)
        if is_file or response.status_code == 206:
            return response
        if not isinstance(response, StreamingHttpResponse) or "Content-Encoding" in response:
            return super().process_response(request, response)
        chunks = iter(response)
        if "Content-Encoding" in super().process_response(request, response):
            response.streaming_content = _quickly(chunks)
        return response


@lru_cache(maxsize=256)
def _body(path: Path, etag: str, *, compress: bool) -> bytes:
    body = quick_to_start(path.read_bytes()) if path == BUNDLE else path.read_bytes()
    # Someone is waiting: the usual level takes far longer on plotly.js, to save another 4%.
    return gzip.compress(body, compresslevel=4) if compress else body


class StaticFiles(WhiteNoiseMiddleware):  # type: ignore[misc]
    """WhiteNoise compresses only in collectstatic, which this site does without."""

    @staticmethod
    def serve(static_file: Any, request: HttpRequest) -> HttpResponseBase:
        plain: FileResponse = WhiteNoiseMiddleware.serve(static_file, request)
        is_whole = request.method == "GET" and plain.status_code == 200
        if not (is_whole and plain["Content-Type"].startswith(_CODE)):
            return plain
        compress = bool(re_accepts_gzip.search(request.headers.get("Accept-Encoding", "")))
        with cast(BinaryIO, plain.file_to_stream) as file:
            body = _body(Path(file.name), plain["ETag"], compress=compress)
        headers = {**plain.headers, "Content-Length": len(body), "Vary": "Accept-Encoding"}
        if compress:
            headers["Content-Encoding"] = "gzip"
        # Unless it is given as an argument, FileResponse replaces the type with a guess.
        content_type = headers.pop("Content-Type")
        # As a file, it is sent from the one copy in memory, however many are downloading it.
        return FileResponse(BytesIO(body), content_type=content_type, headers=headers)
