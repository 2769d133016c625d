"""Teaches Waitress about model files and imports, which are far larger than all else it carries."""

import copy
import json
import shutil
from typing import Any

from django.conf import settings
from django.http import parse_cookie
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.utilities import Error, RequestEntityTooLarge

from benchmarks_site.imports import receiving

MODEL_UPLOAD_PATHS = ("/api/v1/models/", "/model-files/new/")
IMPORT_PATHS = ("/api/v1/imports/", "/import/")
_FORM_OVERHEAD_BYTES = 2**20
_TURN_BYTES = 4 * 2**20
# More than any form that a visitor can send.
STRANGERS_MAX_BYTES = 4 * 2**20


class _NoRoom(Error):
    code = 507
    reason = "Insufficient Storage"


class _Stranger(Error):
    code = 401
    reason = "Unauthorized"

    def __init__(self) -> None:
        super().__init__(
            f"A body of over {STRANGERS_MAX_BYTES // 2**20} MiB needs a token. Sign in, or send "
            "the header `Authorization: Token …`."
        )


class _AsJson(Error):
    """A refusal in the shape of the API's own."""

    def __init__(self, error: Error) -> None:
        super().__init__(error.body)
        self.code, self.reason = error.code, error.reason

    def to_response(self, ident: str | None = None) -> Any:
        body = json.dumps({"detail": self.body}).encode()
        return f"{self.code} {self.reason}", [("Content-Type", "application/json")], body


def _limit(path: str) -> tuple[int, str] | None:
    """The size from which a body is refused, and in what words."""
    if path in MODEL_UPLOAD_PATHS:
        words = f"A model may be up to {settings.MAX_MODEL_BYTES / 2**30:g} GiB on this site."
        return settings.MAX_MODEL_BYTES + _FORM_OVERHEAD_BYTES, words
    return (receiving.MAX_BODY_BYTES, receiving.TOO_LARGE) if path in IMPORT_PATHS else None


def _too_large(path: str) -> str:
    usual = f"The body is larger than the limit of {settings.MAX_UPLOAD_BYTES // 2**20} MiB."
    return limit[1] if (limit := _limit(path)) else usual


def _refusal(size_bytes: int, limit_bytes: int, too_large: str) -> Error | None:
    if size_bytes >= limit_bytes:
        return RequestEntityTooLarge(too_large)
    # Waitress holds the whole body while Django copies the file out of it.
    if 2 * size_bytes > shutil.disk_usage(settings.FILE_UPLOAD_TEMP_DIR).free:
        return _NoRoom("The site's disk is too full: an upload needs twice its size for a while.")
    return None


class _Parser(HTTPRequestParser):
    """Waitress stores a body before Django sees it, so the limit for each route is set here."""

    path: str
    _refusal: Error | None = None
    _is_strangers = False

    def _limit_body(self, refused_from_bytes: int) -> None:
        self.adj = copy.copy(self.adj)
        self.adj.max_request_body_size = refused_from_bytes

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        # Checking either would take a query, in the one thread that serves every socket.
        self._is_strangers = not (
            self.headers.get("AUTHORIZATION")
            or settings.SESSION_COOKIE_NAME in parse_cookie(self.headers.get("COOKIE", ""))
        )
        if self._is_strangers:
            self._limit_body(STRANGERS_MAX_BYTES + 1)
        elif str(self.command) == "POST" and (limit := _limit(self.path)):
            self._limit_body(limit[0])
            self._refusal = _refusal(self.content_length, *limit)

    def received(self, data: bytes) -> int:
        consumed = super().received(data)
        if self._refusal is not None:
            self.error, self.completed = self._refusal, True
        if self.error is not None:
            # Waitress would invite the body that it has just refused.
            self.expect_continue = False
            self.error = self._in_our_words(self.error)
        return consumed

    def _in_our_words(self, error: Error) -> Error:
        path = getattr(self, "path", "")
        if isinstance(error, RequestEntityTooLarge):
            error = _Stranger() if self._is_strangers else RequestEntityTooLarge(_too_large(path))
        return _AsJson(error) if path.startswith("/api/") else error


class TransferChannel(HTTPChannel):
    parser_class = _Parser
    _sent_this_turn_bytes = 0

    def send(self, data: bytes, do_close: bool = True) -> int:
        """One thread serves every socket, and stays with one for as long as it takes data."""
        if self._sent_this_turn_bytes >= _TURN_BYTES:
            self._sent_this_turn_bytes = 0
            return 0
        sent_bytes = super().send(data, do_close)
        self._sent_this_turn_bytes += sent_bytes
        return sent_bytes
