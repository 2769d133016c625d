"""The site's routes for agents. Each method is one request."""

from __future__ import annotations

import re
from dataclasses import asdict
from typing import Any, Iterator, TypeVar
from urllib.parse import quote

from runners.agent.decoding import decode
from runners.agent.errors import UnfitJobError
from runners.client import TIMEOUT_S, Client, RefusedError, UnavailableError
from runners.errors import RunnerError
from runners.job_protocol import (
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
)

T = TypeVar("T")
_CHUNK_BYTES = 2**20


class NewerJobError(RunnerError):
    """The site's jobs are of a later version than this runner reads."""


class Site:
    def __init__(self, client: Client) -> None:
        self.client = client

    def _read(self, kind: type[T], answer: dict[str, Any]) -> T:
        try:
            return decode(kind, answer)
        except ValueError:
            raise self.client.stranger() from None

    def announce(self, announcement: Announcement) -> Welcome:
        welcome = self._read(Welcome, self.client.post("runners/announce/", asdict(announcement)))
        self.client.was_heard = True
        return welcome

    def report_full_disk(self, report: FullDisk) -> Welcome:
        return self._read(Welcome, self.client.post("runners/full-disk/", asdict(report)))

    def claim(self, claim: Claim) -> Offer | None:
        """None if the site doesn't know this machine."""
        try:
            answer = self.client.post("jobs/claim/", asdict(claim))
        except RefusedError as error:
            if error.status == 409:
                return None
            raise
        if not answer.keys() & {"job", "preparing"}:
            raise self.client.stranger()
        job = answer.get("job")
        version = job.get("schema_version") if isinstance(job, dict) else None
        if isinstance(version, int) and version > NEWEST_JOB_VERSION:
            raise NewerJobError(
                f"The site's jobs are of version {version}, and this runner reads up to "
                f"{NEWEST_JOB_VERSION}. Upgrade it from {self.client.url}/runner.pyz"
            )
        try:
            return decode(Offer, answer)
        except ValueError as error:
            raise UnfitJobError(f"The runner can't read the job: {error}.") from None

    def heartbeat(self, attempt: str, heartbeat: Heartbeat, timeout_s: float) -> Orders:
        route = f"attempts/{quote(attempt, safe='')}/heartbeat/"
        try:
            return self._read(Orders, self.client.post(route, asdict(heartbeat), timeout_s))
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
        """Pieces of the file, each with its offset. A site may start over, and not resume."""
        headers = {"Range": f"bytes={offset_bytes}-"} if offset_bytes else {}
        with self.client.open(f"files/{file.sha256}/", headers=headers) as response:
            if response.status != 206:
                offset_bytes = 0
            elif not re.match(rf"bytes {offset_bytes}-", response.headers.get("Content-Range", "")):
                raise self.client.stranger()
            while offset_bytes < file.size_bytes:
                with self.client.reaching():
                    # Whatever has come, so that a slow link holds up no cancellation.
                    piece = response.read1(min(_CHUNK_BYTES, file.size_bytes - offset_bytes))
                if not piece:
                    raise UnavailableError(f"The download of {file.path} was cut short")
                yield offset_bytes, piece
                offset_bytes += len(piece)
