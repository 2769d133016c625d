"""Calls the site's routes for agents, checks the replies, and retries while the site is down."""

from __future__ import annotations

import math
import random
import re
import time
from dataclasses import asdict
from typing import Any, Callable, Iterator, TypeVar
from urllib.parse import quote

from runners.agent.errors import FatalJobError
from runners.errors import RunnerError
from runners.protocol.job import (
    NEWEST_JOB_VERSION,
    Announcement,
    Claim,
    FullDisk,
    Heartbeat,
    JobFile,
    Offer,
    Orders,
    Release,
    Welcome,
    decode,
)
from runners.terminal import say
from runners.uploads.client import TIMEOUT_S, Client, RefusedError, SiteUnavailableError

T = TypeVar("T")
FIRST_RETRY_S, LONGEST_RETRY_S = 1.0, 60.0
_LONGEST_RETRY_AFTER_S = 3600
_CHUNK_BYTES = 2**20


class Backoff:
    """Gives delays that double after each failure, up to a limit."""

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s = first_s, longest_s
        self.reset()

    def reset(self) -> None:
        self._ceiling_s = self._first_s

    def next_s(self) -> float:
        """Returns the next delay.

        It is random, so that a lab's agents don't all return to a restarted site at once.
        """
        delay_s = random.uniform(self._ceiling_s / 2, self._ceiling_s)
        self._ceiling_s = min(2 * self._ceiling_s, self._longest_s)
        return delay_s


def retry_while_unavailable(
    action: Callable[[], T],
    timeout_s: float = math.inf,
    sleep: Callable[[float], object] = time.sleep,
    last_error: SiteUnavailableError | None = None,
) -> T:
    """Repeats `action` while the site is unavailable, up to `timeout_s` after the first failure.

    If the caller has already tried once, it passes that failure as `last_error`.
    """
    backoff, deadline_s = Backoff(FIRST_RETRY_S, LONGEST_RETRY_S), math.inf
    while True:
        if last_error:
            deadline_s = min(deadline_s, time.monotonic() + timeout_s)
            remaining_s = deadline_s - time.monotonic()
            retry_after_s = min(last_error.retry_after_s, _LONGEST_RETRY_AFTER_S)
            if retry_after_s >= remaining_s:
                raise last_error
            delay_s = min(retry_after_s + backoff.next_s(), remaining_s)
            say(f"warning: {last_error}. Trying again in {delay_s:.1f} s.")
            sleep(delay_s)
        try:
            return action()
        except SiteUnavailableError as error:
            last_error = error


class NewerJobError(RunnerError):
    """The site's jobs are of a later version than this runner reads."""


class SiteApi:
    """Has a method for each of the site's routes for agents."""

    def __init__(self, client: Client) -> None:
        self.client = client

    def _decode_reply(self, message_class: type[T], reply: dict[str, Any]) -> T:
        try:
            return decode(message_class, reply)
        except ValueError:
            raise self.client.not_a_paretoboard_error() from None

    def announce(self, announcement: Announcement) -> Welcome:
        welcome = self._decode_reply(
            Welcome, self.client.post("runners/announce/", asdict(announcement))
        )
        self.client.has_answered = True
        return welcome

    def report_full_disk(self, report: FullDisk) -> Welcome:
        return self._decode_reply(Welcome, self.client.post("runners/full-disk/", asdict(report)))

    def claim(self, claim: Claim) -> Offer | None:
        """Asks for a job. Returns None if the site doesn't know this machine."""
        try:
            reply = self.client.post("jobs/claim/", asdict(claim))
        except RefusedError as error:
            if error.status == 409:
                return None
            raise
        if not reply.keys() & {"job", "preparing"}:
            raise self.client.not_a_paretoboard_error()
        job = reply.get("job")
        version = job.get("schema_version") if isinstance(job, dict) else None
        if isinstance(version, int) and version > NEWEST_JOB_VERSION:
            raise NewerJobError(
                f"The site's jobs are of version {version}, and this runner reads up to "
                f"{NEWEST_JOB_VERSION}. Upgrade it from {self.client.url}/runner.pyz"
            )
        try:
            return decode(Offer, reply)
        except ValueError as error:
            raise FatalJobError(f"The runner can't read the job: {error}.") from None

    def heartbeat(self, attempt: str, heartbeat: Heartbeat, timeout_s: float) -> Orders:
        route = f"attempts/{quote(attempt, safe='')}/heartbeat/"
        try:
            return self._decode_reply(Orders, self.client.post(route, asdict(heartbeat), timeout_s))
        except RefusedError as error:
            if error.status == 404:
                return Orders(False, "The site doesn't know this attempt.")
            raise

    def release(self, attempt: str, release: Release, timeout_s: float = TIMEOUT_S) -> None:
        route = f"attempts/{quote(attempt, safe='')}/release/"
        try:
            self.client.post(route, asdict(release), timeout_s)
        except RefusedError as error:
            if error.status != 404:
                raise

    def download(self, file: JobFile, offset_bytes: int) -> Iterator[tuple[int, bytes]]:
        """Yields the chunks of a file, each with its offset.

        A site may ignore `offset_bytes` and start from the beginning.
        """
        headers = {"Range": f"bytes={offset_bytes}-"} if offset_bytes else {}
        with self.client.open(f"files/{file.sha256}/", headers=headers) as response:
            if response.status != 206:
                offset_bytes = 0
            elif not re.match(rf"bytes {offset_bytes}-", response.headers.get("Content-Range", "")):
                raise self.client.not_a_paretoboard_error()
            while offset_bytes < file.size_bytes:
                with self.client.translate_network_errors():
                    # read1 returns what has arrived, so a slow link delays no cancellation.
                    chunk = response.read1(min(_CHUNK_BYTES, file.size_bytes - offset_bytes))
                if not chunk:
                    raise SiteUnavailableError(f"The download of {file.path} was cut short")
                yield offset_bytes, chunk
                offset_bytes += len(chunk)
