"""Calls the site's routes for agents, checks the replies, and retries while the site is away."""

from __future__ import annotations

import dataclasses
import math
import random
import re
import sys
import time
from dataclasses import asdict
from typing import Any, Callable, Iterator, TypeVar
from urllib.parse import quote

from runners.agent.errors import UnfitJobError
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
)
from runners.terminal import say
from runners.uploads.client import TIMEOUT_S, Client, RefusedError, UnavailableError

T = TypeVar("T")
_PLAIN = {"str": (str,), "int": (int,), "float": (int, float), "bool": (bool,)}
FIRST_S, LONGEST_S = 1.0, 60.0
_LONGEST_ASKED_S = 3600
_CHUNK_BYTES = 2**20


def decode(kind: type[T], fields: object) -> T:
    """Ignores unknown fields. Raises ValueError, naming the field that is wrong."""
    if not isinstance(fields, dict):
        raise ValueError(f"{kind.__name__} must be an object")
    names, values = vars(sys.modules[kind.__module__]), {}
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if field.name in fields:
            values[field.name] = _value(field.name, str(field.type), fields[field.name], names)
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{field.name} is missing")
    return kind(**values)


def _value(label: str, annotation: str, value: object, names: dict[str, Any]) -> Any:
    # Annotations are read as text, because Python 3.8 can't evaluate `list[str]` or `X | None`.
    wanted, is_optional, _ = annotation.partition(" | None")
    if value is None and is_optional:
        return None
    if wanted.startswith("list["):
        if isinstance(value, list):
            return [_value(label, wanted[len("list[") : -1], item, names) for item in value]
        is_right = False
    elif wanted.startswith("dict[str, "):
        kinds = _PLAIN[wanted[len("dict[str, ") : -1]]
        is_right = isinstance(value, dict) and all(type(v) in kinds for v in value.values())
    elif wanted in _PLAIN:
        is_right = type(value) in _PLAIN[wanted]
    elif dataclasses.is_dataclass(names[wanted]):
        return decode(names[wanted], value)
    else:
        is_right = value in names[wanted].__args__  # of a Literal
    if not is_right:
        raise ValueError(f"{label} is {repr(value)[:60]}, but must be {annotation}")
    return value


class Backoff:
    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s = first_s, longest_s
        self.reset()

    def reset(self) -> None:
        self._ceiling_s = self._first_s

    def next_s(self) -> float:
        """Random, so that a lab's agents don't all return to a restarted site at once."""
        delay_s = random.uniform(self._ceiling_s / 2, self._ceiling_s)
        self._ceiling_s = min(2 * self._ceiling_s, self._longest_s)
        return delay_s


def persist(
    action: Callable[[], T],
    patience_s: float = math.inf,
    sleep: Callable[[float], object] = time.sleep,
    setback: UnavailableError | None = None,
) -> T:
    """Repeats `action` while the site is unavailable, until `patience_s` after it first was.

    `setback` is the failure of a try that the caller has made already.
    """
    backoff, give_up_s = Backoff(FIRST_S, LONGEST_S), math.inf
    while True:
        if setback:
            give_up_s = min(give_up_s, time.monotonic() + patience_s)
            left_s = give_up_s - time.monotonic()
            asked_s = min(setback.retry_after_s, _LONGEST_ASKED_S)
            if asked_s >= left_s:
                raise setback
            delay_s = min(asked_s + backoff.next_s(), left_s)
            say(f"warning: {setback}. Trying again in {delay_s:.1f} s.")
            sleep(delay_s)
        try:
            return action()
        except UnavailableError as error:
            setback = error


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
