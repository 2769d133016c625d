"""Compresses pages and tables, but not files."""

from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.middleware.gzip import GZipMiddleware

_FILES = ("application/octet-stream", "application/zip", "image/png")


class CompressText(GZipMiddleware):
    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        # Weights hardly shrink, and a download resumes by offsets into the bytes as they are.
        is_file = response.get("Content-Type", "").startswith(_FILES)
        if is_file or response.status_code == 206:
            return response
        return super().process_response(request, response)
