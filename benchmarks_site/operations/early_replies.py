"""Replies that Waitress sends by itself, to a request that never reaches Django."""

import json
from http import HTTPStatus
from typing import Any

from django.template.loader import render_to_string
from waitress.utilities import Error

from benchmarks_site.outages import Outage


class EarlyReply(Error):
    """An error that is JSON on the API, as the API's own are, and a page anywhere else."""

    def __init__(self, path: str, status: int, detail: str, retry_after_s: int = 0) -> None:
        super().__init__(detail)
        self.code, self.reason = status, HTTPStatus(status).phrase
        self._path, self._retry_after_s = path, retry_after_s

    @classmethod
    def for_outage(cls, path: str, outage: Outage) -> "EarlyReply":
        return cls(path, 503, outage.detail, outage.retry_after_s)

    def to_response(self, ident: str | None = None) -> Any:
        if self._path.startswith("/api/"):
            media_type, body = "application/json", json.dumps({"detail": self.body})
        else:
            template = f"{self.code}.html" if self._retry_after_s else "refused.html"
            media_type = "text/html; charset=utf-8"
            body = render_to_string(template, {"detail": self.body})
        headers = [("Content-Type", media_type), ("X-Content-Type-Options", "nosniff")]
        if self._retry_after_s:
            headers.append(("Retry-After", str(self._retry_after_s)))
        if self.code == HTTPStatus.UNAUTHORIZED:
            headers.append(("WWW-Authenticate", "Token"))
        return f"{self.code} {self.reason}", headers, body.encode()
