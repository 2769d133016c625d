"""Refuses a request's body before Waitress stores it, if it is too large or its sender unknown.

Waitress stores a whole body before Django sees the request, and a model file can be gigabytes. So
these checks go by the headers, and their errors are sent without going through Django.
"""

import copy
import json
import logging
import shutil
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.sessions.backends.db import SessionStore
from django.db import close_old_connections
from django.http import HttpRequest, parse_cookie
from django.template.loader import render_to_string
from django.utils import timezone
from waitress import wasyncore
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.utilities import Error, RequestEntityTooLarge

from benchmarks_site.core.outages import DISK_FULL, Outage, find_outage, is_disk_full
from benchmarks_site.fleet.tokens import secret_in_header, token_of
from benchmarks_site.imports import uploads
from benchmarks_site.submissions.expiry import STARTED_AT_HEADER

MODEL_UPLOAD_PATHS = ("/api/v1/models/", "/model-files/new/")
IMPORT_PATHS = ("/api/v1/imports/", "/import/")
_RESULTS_PATH = "/api/v1/results/"
_FORM_OVERHEAD_BYTES = 2**20
_MAX_SEND_BYTES_PER_TURN = 4 * 2**20
# A body of up to this size stays in memory. It is more than any form that a visitor can send.
UNCHECKED_MAX_BYTES = 2**19
_DISCARD_IDLE_S, _DISCARD_MAX_S = 10, 900

log = logging.getLogger(__name__)


class ErrorResponse(Error):
    """Holds an error that Waitress sends by itself: JSON for the API, and a page elsewhere."""

    def __init__(self, path: str, status: int, detail: str, retry_after_s: int = 0) -> None:
        super().__init__(detail)
        self.code, self.reason = status, HTTPStatus(status).phrase
        self._path, self._retry_after_s = path, retry_after_s

    @classmethod
    def for_outage(cls, path: str, outage: Outage) -> "ErrorResponse":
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


def _route_limit(path: str) -> tuple[int, str] | None:
    """Returns a route's own size limit in bytes and its error message, if it has one."""
    if path in MODEL_UPLOAD_PATHS:
        message = f"A model may be up to {settings.MAX_MODEL_BYTES / 2**30:g} GiB on this site."
        return settings.MAX_MODEL_BYTES + _FORM_OVERHEAD_BYTES, message
    return (uploads.MAX_BODY_BYTES, uploads.TOO_LARGE) if path in IMPORT_PATHS else None


def _too_large_error(path: str) -> ErrorResponse:
    default_message = (
        f"The body is larger than the limit of {settings.MAX_UPLOAD_BYTES // 2**20} MiB."
    )
    return ErrorResponse(path, 413, limit[1] if (limit := _route_limit(path)) else default_message)


def _check_disk_space(path: str, size_bytes: int) -> ErrorResponse | None:
    """Returns an error if the disk has no room for an upload of this size."""
    if is_disk_full():
        return ErrorResponse.for_outage(path, DISK_FULL)
    # Waitress holds the whole body while Django copies the file out of it.
    if 2 * size_bytes > shutil.disk_usage(settings.FILE_UPLOAD_TEMP_DIR).free:
        message = "The site's disk is too full: an upload needs twice its size for a while."
        return ErrorResponse(path, 507, message)
    return None


def _check_sender(path: str, headers: Mapping[str, str]) -> ErrorResponse | None:
    """Returns an error if the sender may not send a large body. It queries the database."""
    request = HttpRequest()
    if not path.startswith("/api/"):
        cookies = parse_cookie(headers.get("COOKIE", ""))
        request.session = SessionStore(cookies.get(settings.SESSION_COOKIE_NAME))
        if get_user(request).is_authenticated:
            return None
        message = "You are not signed in. Sign in again in another tab, then send this again."
        return ErrorResponse(path, 401, message)
    request.META["HTTP_AUTHORIZATION"] = headers.get("AUTHORIZATION", "")
    if secret_in_header(request) is None:
        return ErrorResponse(path, 401, "Writing needs the header `Authorization: Token …`.")
    if (token := token_of(request)) is None:
        return ErrorResponse(path, 401, "The token is unknown, revoked or expired.")
    if token.needs_approval and not token.is_staff and path != _RESULTS_PATH:
        return ErrorResponse(path, 403, "A contributor's token can only upload results.")
    return None


class _LimitingParser(HTTPRequestParser):
    """Applies each route's limit, and notes when a body must wait for its sender to be checked."""

    headers: dict[str, str]
    path = ""
    was_sender_checked = False
    awaits_continue = False
    _disk_error: ErrorResponse | None = None

    @property
    def needs_sender_check(self) -> bool:
        # A chunked body does not state its size, so it is checked once it has grown large.
        size_bytes = max(self.content_length, self.body_bytes_received)
        return size_bytes > UNCHECKED_MAX_BYTES and not self.was_sender_checked

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        self.headers[STARTED_AT_HEADER] = timezone.now().isoformat()
        if self.needs_sender_check:
            self.awaits_continue, self.expect_continue = self.expect_continue, False
        if str(self.command) == "POST" and (limit := _route_limit(self.path)):
            self.adj = copy.copy(self.adj)
            self.adj.max_request_body_size = limit[0]
            self._disk_error = _check_disk_space(self.path, self.content_length)

    def received(self, data: bytes) -> int:
        try:
            consumed = super().received(data)
        except OSError as error:
            if (outage := find_outage(error)) is None:
                raise
            self.refuse(ErrorResponse.for_outage(self.path, outage))
            return len(data)
        if isinstance(self.error, RequestEntityTooLarge):
            self.refuse(_too_large_error(self.path))
        elif self.error is not None:
            self.refuse(ErrorResponse(self.path, self.error.code, self.error.body))
        elif self._disk_error is not None:
            self.refuse(self._disk_error)
        # What follows a refused request is its body, and must not be read as another request.
        return consumed if self.error is None else len(data)

    def refuse(self, reply: ErrorResponse) -> None:
        # Otherwise Waitress would answer "100 Continue" to a body that it has just refused.
        self.error, self.completed, self.expect_continue = reply, True, False

    def close(self) -> None:
        # Closing the body's file writes what is buffered, which fails again on a full disk.
        with suppress(OSError):
            super().close()


class _SenderCheck:
    """Checks a sender on a request thread, because the I/O thread must not wait for a query."""

    def __init__(self, channel: "BodyLimitChannel", request: _LimitingParser) -> None:
        self._channel, self._request = channel, request

    def service(self) -> None:
        path = self._request.path
        try:
            close_old_connections()
            reply = _check_sender(path, self._request.headers)
        except Exception as error:
            log.exception("The sender of a large body could not be checked")
            reply = ErrorResponse(path, 500, "The site had an internal error. See its log.")
            if outage := find_outage(error):
                reply = ErrorResponse.for_outage(path, outage)
        finish = partial(self._channel.finish_sender_check, self._request, reply)
        self._channel.server.trigger.pull_trigger(finish)

    def cancel(self) -> None:
        self._channel.cancel()


class _BodyDiscarder(wasyncore.dispatcher):
    """Reads and drops the rest of a refused body.

    Browsers and Python send a whole body before they read the reply. If the socket were closed
    on them, they would report a broken connection and never see why.
    """

    def __init__(self, connection: socket.socket, socket_map: Any) -> None:
        super().__init__(connection, socket_map)
        self.connected = True
        self._started_s = self._last_read_s = time.monotonic()

    def readable(self) -> bool:
        now_s = time.monotonic()
        if now_s > min(self._last_read_s + _DISCARD_IDLE_S, self._started_s + _DISCARD_MAX_S):
            self.close()
        return self.connected

    def writable(self) -> bool:
        return False

    def handle_read(self) -> None:
        self._last_read_s = time.monotonic()
        self.recv(2**20)

    def handle_close(self) -> None:
        self.close()


class BodyLimitChannel(HTTPChannel):
    """Handles one connection, and pauses a large body until its sender has been checked."""

    parser_class = _LimitingParser
    request: Any
    requests_lock: Any
    server: Any
    _map: Any
    _sent_this_turn_bytes = 0
    _is_checking = False
    _has_refused = False

    def received(self, data: bytes) -> bool:
        was_taken = super().received(data)
        if self.request is not None and self.request.needs_sender_check:
            self.request.was_sender_checked = self._is_checking = True
            self.server.add_task(_SenderCheck(self, self.request))
        return was_taken

    def readable(self) -> bool:
        return not self._is_checking and super().readable()

    def finish_sender_check(self, request: _LimitingParser, reply: ErrorResponse | None) -> None:
        """Resumes reading the body, or sends the error if there is one."""
        self._is_checking = False
        with self.requests_lock:
            if not self.connected or self.close_when_flushed:
                return
            if reply is None:
                request.expect_continue = request.awaits_continue
                if request.expect_continue and not self.requests:
                    self.send_continue()
                return
            request.refuse(reply)
            self.request = None
            self.requests.append(request)  # type: ignore[attr-defined]
            if len(self.requests) == 1:
                self.server.add_task(self)

    def service(self) -> None:
        request = self.requests[0]
        self._has_refused = bool(request.error and request.body_rcv is not None)
        super().service()

    def handle_close(self) -> None:
        if self._has_refused and self.socket is not None:
            self._has_refused = False
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)
                _BodyDiscarder(self.socket.dup(), self._map)
        super().handle_close()

    def send(self, data: bytes, do_close: bool = True) -> int:
        """Sends data, and stops now and then so that the I/O thread serves other sockets too."""
        if self._sent_this_turn_bytes >= _MAX_SEND_BYTES_PER_TURN:
            self._sent_this_turn_bytes = 0
            return 0
        sent_bytes = super().send(data, do_close)
        self._sent_this_turn_bytes += sent_bytes
        return sent_bytes
