"""Renews an attempt's lease from a thread, and notices when the site withdraws the job."""

from __future__ import annotations

import threading
import time

from runners.agent.errors import JobWithdrawnError
from runners.agent.site import SiteApi
from runners.errors import RunnerError
from runners.protocol.job import Heartbeat
from runners.terminal import say
from runners.uploads.client import RefusedError, SiteUnavailableError

# The agent learns of a cancellation from the next heartbeat, so even a long lease has them often.
_LONGEST_PERIOD_S = 15.0
_SHORTEST_PERIOD_S = 0.1
_STAGE_CHANGE_GAP_S = 1.0
_TIMEOUT_S = 10.0


class HeartbeatSender:
    """Sends heartbeats with the job's progress, for as long as its `with` block lasts.

    This barely affects timing: each is one small request from a process that is otherwise asleep.
    """

    def __init__(self, site: SiteApi, attempt: str, lease_s: float) -> None:
        self._site, self._attempt = site, attempt
        self._period_s = max(_SHORTEST_PERIOD_S, min(lease_s / 4, _LONGEST_PERIOD_S))
        self._latest = Heartbeat("starting")
        self._error: Exception | None = None
        self._wake, self._stopped = threading.Event(), threading.Event()

    def __enter__(self) -> HeartbeatSender:
        threading.Thread(target=self._send_until_stopped, name="heartbeat", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._wake.set()

    def report(self, stage: str, done: int = 0, total: int = 0) -> None:
        """Records progress for the next heartbeat. A new stage is sent within a second."""
        is_new_stage = stage != self._latest.stage
        self._latest = Heartbeat(stage, min(done, total), total)
        if is_new_stage:
            self._wake.set()

    def checkpoint(self) -> None:
        """Raises if the site has withdrawn the job or no longer accepts the token."""
        if self._error:
            raise self._error

    def progress(self, stage: str, done: int = 0, total: int = 0) -> None:
        """Calls `checkpoint` and then `report`."""
        self.checkpoint()
        self.report(stage, done, total)

    def sleep(self, duration_s: float) -> None:
        """Sleeps, but wakes up and raises as soon as the job is withdrawn."""
        self._stopped.wait(duration_s)
        self.checkpoint()

    def _send_until_stopped(self) -> None:
        last_succeeded, earliest_send_s = True, 0.0
        while True:
            if self._wake.wait(self._period_s):
                # Stages that follow each other quickly share a heartbeat, which has the last.
                self._stopped.wait(min(earliest_send_s - time.monotonic(), self._period_s))
            self._wake.clear()
            if self._stopped.is_set():
                return
            earliest_send_s = time.monotonic() + _STAGE_CHANGE_GAP_S
            try:
                reply = self._site.heartbeat(self._attempt, self._latest, _TIMEOUT_S)
            except RunnerError as error:
                if isinstance(error, RefusedError) and error.status == 401:
                    return self._stop_with(error)
                if last_succeeded:
                    say(f"warning: {error}. The job goes on.")
                last_succeeded = False
                if isinstance(error, SiteUnavailableError):
                    # Wait one period at most, or the lease would expire.
                    self._stopped.wait(min(error.retry_after_s, self._period_s))
            else:
                last_succeeded = True
                if not reply.proceed:
                    return self._stop_with(
                        JobWithdrawnError(reply.reason or "The site withdrew the job.")
                    )

    def _stop_with(self, error: Exception) -> None:
        self._error = error
        self._stopped.set()
