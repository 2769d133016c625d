"""Keeps request threads and CPU time free for runners, however much visitors ask for.

Runners' requests go straight to a thread. Every other request joins a queue, which may use only a
few threads. A waiting request holds no thread, and clients take turns so that a crawler does not
hold up a person.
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

from benchmarks_site.fleet.rate_limits import client_address
from benchmarks_site.operations.body_limits import BodyLimitChannel, ErrorResponse

MAX_CONNECTIONS = 500
# Each waiting request holds a connection, so half of the connections are kept for runners.
MAX_WAITING = MAX_CONNECTIONS // 2
MAX_WAIT_S = 30
MAX_STALL_S = 60
# A person may click this many exports at once. They don't time out while earlier ones finish.
_MAX_BURST_REQUESTS = 8
_RETRY_AFTER_S = 10
# After each query, a thread waits this long to take the GIL back from a busy thread. An upload
# makes dozens of queries, so Python's default of 5 ms would slow it several times over.
_SHORT_SWITCH_INTERVAL_S = 0.0002

EXPORT_ROUTES = {
    *("api:pareto", "api:plan", "api:compare", "api:layers", "api:history", "api:ethos-u"),
    *("api:fit", "api:schema", "api:snapshots"),
}
DOWNLOAD_ROUTES = {"api:snapshot-file", "api:snapshot-bundle", "api:original", "api:file"}
PASSWORD_ROUTES = {"login", "password", "admin:login", "admin:password_change"}
# These need no queue: members' uploads mostly wait for a worker, and visitors are refused at once.
UPLOAD_ROUTES = {"sweep-upload", "import-new"}


@dataclass(frozen=True)
class RequestQueue:
    """Limits how many threads one kind of request may use. `name` appears in error messages."""

    name: str
    threads: int
    threads_per_client: int


PAGES = RequestQueue("pages", 4, 2)
FORMS = RequestQueue("forms", 3, 2)
EXPORTS = RequestQueue("exports", 2, 1)
# A download holds its thread for as long as the client takes to read it.
DOWNLOADS = RequestQueue("downloads", 3, 2)
# Hashing a password keeps a core busy, on purpose.
SIGN_INS = RequestQueue("sign-ins", 1, 1)


def queue_for(method: str, path: str, query: str, *, has_token: bool) -> RequestQueue | None:
    """Returns a request's queue, or None for a request that never waits.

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


def _client_key(channel: Any) -> tuple[str, bool]:
    """Returns the client's address, and whether the request came with a session or a token.

    Cookies and tokens are not told apart, so an address can't get more turns by inventing them.
    """
    headers = channel.requests[0].headers
    request = HttpRequest()
    request.META["REMOTE_ADDR"] = channel.addr[0]
    request.META["HTTP_X_FORWARDED_FOR"] = headers.get("X_FORWARDED_FOR", "")
    has_session = settings.SESSION_COOKIE_NAME in parse_cookie(headers.get("COOKIE", ""))
    return client_address(request), has_session or "AUTHORIZATION" in headers


@dataclass(eq=False)
class _QueuedRequest:
    """Wraps a request so that the scheduler learns when Waitress has finished serving it."""

    scheduler: "RequestScheduler"
    channel: Any
    queue: RequestQueue
    client: tuple[str, bool]
    waiting_since_s: float

    def service(self) -> None:
        try:
            self.channel.service()
        finally:
            self.scheduler.release(self)

    def cancel(self) -> None:
        self.channel.cancel()


class RequestScheduler:
    """Replaces Waitress's task dispatcher, and decides when each request gets a thread."""

    def __init__(self, pool: Any, threads: int) -> None:
        self._pool = pool
        self._max_queued_threads = max(1, threads // 2)
        self._usual_switch_interval_s = sys.getswitchinterval()
        self._lock = Lock()
        self._running: list[_QueuedRequest] = []
        self._waiting: list[_QueuedRequest] = []

    def add_task(self, task: Any) -> None:
        """Queues a request, or passes it straight to the thread pool if it need not wait."""
        queue = None
        request: Any = task.requests[0] if isinstance(task, BodyLimitChannel) else None
        if request and not request.error:
            has_token = request.headers.get("AUTHORIZATION", "").lower().startswith("token ")
            # Waitress drops repeated slashes from the start of a path before Django sees it.
            path = "/" + request.path.lstrip("/")
            queue = queue_for(
                str(request.command).upper(), path, request.query, has_token=has_token
            )
        if queue is None:
            self._pool.add_task(task)
            return
        with self._lock:
            self._waiting.append(
                _QueuedRequest(self, task, queue, _client_key(task), time.monotonic())
            )
            self._start_waiting()
            if len(self._waiting) > MAX_WAITING:
                counts = Counter(queued.client for queued in self._waiting)
                self._refuse(max(reversed(self._waiting), key=lambda other: counts[other.client]))

    def release(self, finished: _QueuedRequest) -> None:
        """Frees a finished request's place, and starts the next one."""
        with self._lock:
            self._running.remove(finished)
            own = [
                other
                for other in self._waiting
                if other.client == finished.client and other.queue is finished.queue
            ]
            for queued in own[:_MAX_BURST_REQUESTS]:
                queued.waiting_since_s = time.monotonic()
            # The client has had its turn, so its other requests go to the back of the line.
            self._waiting = [other for other in self._waiting if other not in own] + own
            self._start_waiting()

    def drop_overdue(self, now_s: float) -> None:
        """Refuses requests that have waited too long, and cuts off clients that stopped reading."""
        with self._lock:
            for queued in [
                other for other in self._waiting if now_s - other.waiting_since_s > MAX_WAIT_S
            ]:
                self._refuse(queued)
            for channel in [queued.channel for queued in self._running]:
                connection = channel.socket
                is_stalled = time.time() - channel.last_activity > MAX_STALL_S
                if connection and channel.total_outbufs_len and is_stalled:
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)

    def drop_overdue_forever(self) -> None:
        """Checks for overdue requests every second, for as long as the server runs."""
        while True:
            time.sleep(1)
            self.drop_overdue(time.monotonic())

    def _start_waiting(self) -> None:
        """Starts every waiting request that its limits allow. The caller holds the lock."""
        for queued in list(self._waiting):
            if len(self._running) >= self._max_queued_threads:
                break
            clients = [other.client for other in self._running if other.queue is queued.queue]
            has_room = len(clients) < queued.queue.threads
            if has_room and clients.count(queued.client) < queued.queue.threads_per_client:
                self._waiting.remove(queued)
                self._running.append(queued)
                # Time spent in the queue must not count as a stalled download.
                queued.channel.last_activity = time.time()
                self._pool.add_task(queued)
        sys.setswitchinterval(
            _SHORT_SWITCH_INTERVAL_S if self._running else self._usual_switch_interval_s
        )

    def _refuse(self, queued: _QueuedRequest) -> None:
        """Answers 429 if the client has other requests in this queue, and 503 if not."""
        self._waiting.remove(queued)
        queue, others = queued.queue, self._running + self._waiting
        if any(other.client == queued.client and other.queue is queue for other in others):
            status, cause = 429, f"Too many {queue.name} were asked for at once from your address."
        else:
            status, cause = 503, f"The site is busy with other people's {queue.name}."
        request = queued.channel.requests[0]
        detail = f"{cause} Try again in {_RETRY_AFTER_S} s."
        request.error = ErrorResponse(request.path, status, detail, _RETRY_AFTER_S)
        self._pool.add_task(queued.channel)
