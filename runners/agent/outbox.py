"""Holds the results and releases that must reach the site before the agent claims again."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Literal

from runners.agent.errors import one_line
from runners.agent.site import SiteApi
from runners.protocol.job import Release
from runners.protocol.result import ResultDocument
from runners.terminal import say
from runners.uploads.client import RejectedError
from runners.uploads.report import describe_other_spools, describe_visibility
from runners.uploads.spool import Spool


class Outbox:
    """Queues finished results, and the releases of attempts that ended without one."""

    def __init__(self, spool_root: Path, site: SiteApi) -> None:
        self.spool, self._site = Spool(spool_root, site.client.url), site
        for line in describe_other_spools(self.spool):
            say(line)
        # These results are kept in memory, because the disk had no room for them.
        self.unspooled: list[ResultDocument] = []
        self._releases: dict[str, Release] = {}

    @property
    def has_results(self) -> bool:
        return bool(self.unspooled or self.spool.waiting())

    def add(self, result: ResultDocument) -> None:
        """Spools a result, or keeps it in memory if that fails."""
        try:
            self.spool.add(result)
        except OSError as error:
            say(f"warning: Can't spool the result: {error.strerror}. It is kept in memory.")
            self.unspooled.append(result)

    def queue_release(
        self, attempt: str, outcome: Literal["stopped", "obstructed", "failed"], reason: str
    ) -> None:
        """Queues the message that gives an attempt's job back to the site."""
        self._releases[attempt] = Release(outcome, one_line(reason))

    def send_results(self) -> None:
        """Uploads all results, or raises if some are left. The caller holds the timing lock."""
        delivery = self.spool.deliver(self._site.client)
        for result_id in delivery.uploaded_ids:
            self._say_uploaded(result_id)
        for line in describe_visibility(self._site.client, delivery.replies):
            say(line)
        for rejection in delivery.rejections:
            say(f"error: {rejection}")
        for attempt, reason in delivery.rejected_attempts.items():
            self._release_as_failed(attempt, reason)
        if delivery.error:
            raise delivery.error
        while self.unspooled:
            result = self.unspooled[0]
            try:
                self._site.client.post_results(json.dumps(result.to_json()).encode())
                self._say_uploaded(result.id)
            except RejectedError as error:
                say(f"error: {error}")
                self._release_as_failed(str(result.attempt), str(error))
            del self.unspooled[0]

    def retry_spooling(self) -> None:
        """Tries again to spool the results that are in memory, in case there is room by now."""
        results, self.unspooled = self.unspooled, []
        for result in results:
            try:
                self.spool.add(result)
            except OSError:
                self.unspooled.append(result)

    def send_releases(self, timeout_s: float) -> None:
        for attempt, release in list(self._releases.items()):
            self._site.release(attempt, release, timeout_s)
            del self._releases[attempt]

    def _say_uploaded(self, result_id: str) -> None:
        say(f"Uploaded {self._site.client.url}/results/{result_id}/")

    def _release_as_failed(self, attempt: str, reason: str) -> None:
        self.queue_release(attempt, "failed", f"The result was rejected. {reason}")
