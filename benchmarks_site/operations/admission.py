"""Keeps request threads and CPU time for runners, however much visitors ask for.

Runners' requests go straight to a thread. Every other request joins a lane, which may use only a
few threads. While its lane is full a request waits here, where it holds no thread, and clients take
turns so that a crawler does not hold up a person.
"""

import socket
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from threading import Lock
from typing import Any
from urllib.parse import parse_qs

from django.conf import settings
from django.http import HttpRequest, parse_cookie
from django.urls import Resolver404, resolve

from benchmarks_site.fleet.middleware import client_address
from benchmarks_site.operations.transfers import EarlyReply, TransferChannel

MAX_CONNECTIONS = 500
# A waiting request holds a connection, and the other half of them are kept for runners.
MAX_WAITING = MAX_CONNECTIONS // 2
MAX_WAIT_S = 30
MAX_STALL_S = 60
# A person may click this many exports at once, and is not refused while they are being served.
_PERSONS_REQUESTS = 8
_RETRY_AFTER_S = 10
# A thread that wants Python's lock back after a query waits this long for a thread that computes.
# An upload does so dozens of times, and the usual 5 ms would multiply its time.
_SHORT_SWITCH_INTERVAL_S = 0.0002


@dataclass(frozen=True)
class Lane:
    name: str
    threads: int
    threads_per_client: int


PAGES = Lane("pages", 4, 2)
FORMS = Lane("forms", 3, 2)
EXPORTS = Lane("exports", 2, 1)
# These hold their thread for as long as the client takes to read them.
DOWNLOADS = Lane("downloads", 3, 2)
# Hashing a password keeps a core busy, on purpose.
SIGN_INS = Lane("sign-ins", 1, 1)

EXPORT_ROUTES = {
    *("api:pareto", "api:plan", "api:compare", "api:layers", "api:history", "api:ethos-u"),
    *("api:fit", "api:schema", "api:snapshots"),
}
DOWNLOAD_ROUTES = {"api:snapshot-file", "api:snapshot-bundle", "api:original", "api:file"}
PASSWORD_ROUTES = {"login", "password", "admin:login", "admin:password_change"}
# Members' uploads spend their time waiting for a worker, and these turn visitors away at once.
UPLOAD_ROUTES = {"sweep-upload", "import-new"}


def lane_of(method: str, path: str, query: str, *, has_token: bool) -> Lane | None:
    """Returns a request's lane, or None for a request that never waits.

    The token has not been checked yet. That is safe, because the API refuses a false one at once.
    """
    if path.startswith(settings.STATIC_URL):
        return None
    try:
        route = resolve(path).view_name
    except Resolver404:
        return PAGES
    is_write = method not in ("GET", "HEAD")
    if route in EXPORT_ROUTES:
        return EXPORTS
    if route == "api:results" and not is_write and "csv" in parse_qs(query).get("format", []):
        return DOWNLOADS
    is_for_runners = route.startswith("api:") and route not in ("api:docs", "api:snapshot-file")
    if route == "healthz" or (has_token and is_for_runners):
        return None
    if route in DOWNLOAD_ROUTES:
        return DOWNLOADS
    if not is_write:
        return PAGES
    if route in UPLOAD_ROUTES:
        return None
    return SIGN_INS if route in PASSWORD_ROUTES else FORMS


def _client_of(channel: Any) -> str:
    """Names an address's visitors, or its members and tokens, so an address has only two turns."""
    headers = channel.requests[0].headers
    request = HttpRequest()
    request.META["REMOTE_ADDR"] = channel.addr[0]
    request.META["HTTP_X_FORWARDED_FOR"] = headers.get("X_FORWARDED_FOR", "")
    has_session = settings.SESSION_COOKIE_NAME in parse_cookie(headers.get("COOKIE", ""))
    who = "member" if has_session or "AUTHORIZATION" in headers else "visitor"
    return f"{who} at {client_address(request)}"


@dataclass(eq=False)
class _Ticket:
    """A request in a lane. Waitress runs it as a task once it has been admitted."""

    admission: "Admission"
    channel: Any
    lane: Lane
    client: str
    waits_since_s: float

    def service(self) -> None:
        try:
            self.channel.service()
        finally:
            self.admission.release(self)

    def cancel(self) -> None:
        self.channel.cancel()


class Admission:
    """Stands between Waitress's sockets and its pool of threads."""

    def __init__(self, pool: Any, threads: int) -> None:
        self._pool = pool
        self._lane_threads = max(1, threads // 2)
        self._usual_switch_interval_s = sys.getswitchinterval()
        self._lock = Lock()
        self._running: list[_Ticket] = []
        self._waiting: list[_Ticket] = []

    def add_task(self, task: Any) -> None:
        """Takes what Waitress would have given to its pool."""
        lane = None
        request: Any = task.requests[0] if isinstance(task, TransferChannel) else None
        if request and not request.error:
            has_token = request.headers.get("AUTHORIZATION", "").lower().startswith("token ")
            # Waitress drops repeated slashes from the start of a path before Django sees it.
            path = "/" + request.path.lstrip("/")
            lane = lane_of(str(request.command).upper(), path, request.query, has_token=has_token)
        if lane is None:
            self._pool.add_task(task)
            return
        with self._lock:
            self._waiting.append(_Ticket(self, task, lane, _client_of(task), time.monotonic()))
            self._admit()
            if len(self._waiting) > MAX_WAITING:
                counts = Counter(ticket.client for ticket in self._waiting)
                self._refuse(max(reversed(self._waiting), key=lambda t: counts[t.client]))

    def release(self, finished: _Ticket) -> None:
        with self._lock:
            self._running.remove(finished)
            own = [
                t for t in self._waiting if t.client == finished.client and t.lane is finished.lane
            ]
            for ticket in own[:_PERSONS_REQUESTS]:
                ticket.waits_since_s = time.monotonic()
            # The client has had its turn, so its other requests go to the back of the line.
            self._waiting = [t for t in self._waiting if t not in own] + own
            self._admit()

    def drop_overdue(self, now_s: float) -> None:
        """Refuses requests that have waited too long, and cuts off clients that stopped reading."""
        with self._lock:
            for ticket in [t for t in self._waiting if now_s - t.waits_since_s > MAX_WAIT_S]:
                self._refuse(ticket)
            for channel in [ticket.channel for ticket in self._running]:
                connection = channel.socket
                is_stalled = time.time() - channel.last_activity > MAX_STALL_S
                if connection and channel.total_outbufs_len and is_stalled:
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)

    def watch(self) -> None:
        """Runs for as long as the server does."""
        while True:
            time.sleep(1)
            self.drop_overdue(time.monotonic())

    def _admit(self) -> None:
        for ticket in list(self._waiting):
            if len(self._running) >= self._lane_threads:
                break
            clients = [other.client for other in self._running if other.lane is ticket.lane]
            has_room = len(clients) < ticket.lane.threads
            if has_room and clients.count(ticket.client) < ticket.lane.threads_per_client:
                self._waiting.remove(ticket)
                self._running.append(ticket)
                # A stall is counted from here, and not from before the wait.
                ticket.channel.last_activity = time.time()
                self._pool.add_task(ticket)
        sys.setswitchinterval(
            _SHORT_SWITCH_INTERVAL_S if self._running else self._usual_switch_interval_s
        )

    def _refuse(self, ticket: _Ticket) -> None:
        self._waiting.remove(ticket)
        lane, others = ticket.lane, self._running + self._waiting
        if any(other.client == ticket.client and other.lane is lane for other in others):
            status, cause = 429, f"Too many {lane.name} were asked for at once from your address."
        else:
            status, cause = 503, f"The site is busy with other people's {lane.name}."
        request = ticket.channel.requests[0]
        detail = f"{cause} Try again in {_RETRY_AFTER_S} s."
        request.error = EarlyReply(request.path, status, detail, _RETRY_AFTER_S)
        self._pool.add_task(ticket.channel)
