"""Keeps an attempt's lease alive from a thread, and hears when the site wants it ended."""

from __future__ import annotations

import threading
import time

from runners.agent.errors import WithdrawnError
from runners.agent.site import Site
from runners.errors import RunnerError
from runners.protocol.job import Heartbeat
from runners.terminal import say
from runners.uploads.client import RefusedError, UnavailableError

# A cancellation is heard at the next beat, however long the lease.
_LONGEST_PERIOD_S = 15.0
_SHORTEST_PERIOD_S = 0.1
_NEWS_GAP_S = 1.0
_TIMEOUT_S = 10.0


class Pulse:
    """A beat is one small request from a process that is otherwise asleep while a worker times."""

    def __init__(self, site: Site, attempt: str, lease_s: float) -> None:
        self._site, self._attempt = site, attempt
        self._period_s = max(_SHORTEST_PERIOD_S, min(lease_s / 4, _LONGEST_PERIOD_S))
        self._latest = Heartbeat("starting")
        self._error: Exception | None = None
        self._wake, self._ended = threading.Event(), threading.Event()

    def __enter__(self) -> Pulse:
        threading.Thread(target=self._beat, name="pulse", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._wake.set()

    def report(self, stage: str, done: int = 0, total: int = 0) -> None:
        """A new stage is sent within a second. Progress within one waits for the next beat."""
        is_news = stage != self._latest.stage
        self._latest = Heartbeat(stage, min(done, total), total)
        if is_news:
            self._wake.set()

    def checkpoint(self) -> None:
        """Raises if the work is no longer wanted."""
        if self._error:
            raise self._error

    def progress(self, stage: str, done: int = 0, total: int = 0) -> None:
        self.checkpoint()
        self.report(stage, done, total)

    def sleep(self, duration_s: float) -> None:
        self._ended.wait(duration_s)
        self.checkpoint()

    def _beat(self) -> None:
        was_heard, news_due_s = True, 0.0
        while True:
            if self._wake.wait(self._period_s):
                # Stages that follow each other quickly share one beat, which carries the last.
                self._ended.wait(min(news_due_s - time.monotonic(), self._period_s))
            self._wake.clear()
            if self._ended.is_set():
                return
            news_due_s = time.monotonic() + _NEWS_GAP_S
            try:
                orders = self._site.heartbeat(self._attempt, self._latest, _TIMEOUT_S)
            except RunnerError as error:
                if isinstance(error, RefusedError) and error.status == 401:
                    return self._end(error)
                if was_heard:
                    say(f"warning: {error}. The job goes on.")
                was_heard = False
                if isinstance(error, UnavailableError):
                    # No longer than this, or the lease would lapse.
                    self._ended.wait(min(error.retry_after_s, self._period_s))
            else:
                was_heard = True
                if not orders.proceed:
                    return self._end(WithdrawnError(orders.reason or "The site withdrew it."))

    def _end(self, error: Exception) -> None:
        self._error = error
        self._ended.set()
