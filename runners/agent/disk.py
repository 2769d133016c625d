"""Waits for room on a full disk, and keeps the site informed meanwhile."""

from __future__ import annotations

import errno
import os
import tempfile
import time
from pathlib import Path
from typing import Callable, TypeVar

from runners import __version__
from runners.agent.errors import NoRoomError
from runners.agent.inventory import machine_key
from runners.agent.site import Backoff, Site
from runners.devices.system import ROOT
from runners.errors import RunnerError
from runners.protocol.job import FullDisk
from runners.terminal import say
from runners.uploads.client import RefusedError

T = TypeVar("T")
# A job that fills the disk loses one of its few attempts, so the next claim is put off.
PAUSES_S = (60.0, 1800.0)
POLL_S = 5.0


class DiskWatch:
    """With `once`, a full disk ends the agent and is not waited out."""

    def __init__(self, site: Site, home: Path, once: bool) -> None:
        self._site, self._home, self._once = site, home, once
        self.pauses = Backoff(*PAUSES_S)
        self._said_needed_bytes: int | None = None

    def when_there_is_room(self, action: Callable[[], T]) -> T:
        """Repeats the action for as long as it fails for lack of room."""
        was_full = False
        while True:
            try:
                outcome = action()
            except NoRoomError as error:
                shortage = error
            except OSError as error:
                if not is_disk_full(error):
                    raise
                shortage = NoRoomError(f"The runner's disk is too full: {error.strerror}.")
            else:
                if was_full:
                    say("The disk has room again.")
                return outcome
            if not was_full:
                self._warn(shortage)
            was_full = True
            self._report_and_sleep(shortage)

    def require_writable(self) -> None:
        """Raises NoRoomError unless both the home and the temporary folder take a file."""
        require_room(self._home)
        require_writable(self._home)
        # On a full disk, tempfile.gettempdir() would fail or settle on some other folder.
        require_writable(Path(os.environ.get("TMPDIR") or "/tmp").absolute())

    def pause_after(self, error: NoRoomError) -> None:
        """Waits after a job ran out of room, until space is freed or the pause is over."""
        self._warn(error)
        end_s, had_bytes = time.monotonic() + self.pauses.next_s(), free_bytes(self._home)
        enough_bytes = had_bytes + RESERVE_BYTES
        # Below the reserve there is no need to guess: nothing is claimed until it is free again.
        while RESERVE_BYTES <= (now_bytes := free_bytes(self._home)) < enough_bytes:
            if time.monotonic() >= end_s:
                return
            self._report_and_sleep(NoRoomError(str(error), now_bytes, error.needed_bytes))

    def note_jobs_left(self, room_bytes: int, needed_bytes: int | None) -> None:
        """Says, once, that the site has kept back jobs whose files would not fit."""
        if needed_bytes and needed_bytes != self._said_needed_bytes:
            self._warn(too_full(room_bytes, needed_bytes))
        self._said_needed_bytes = needed_bytes

    def _warn(self, error: NoRoomError) -> None:
        message = f"{error} Make room for {self._home}."
        if self._once:
            raise RunnerError(message)
        say(f"warning: {message}")

    def _report_and_sleep(self, error: NoRoomError) -> None:
        report = FullDisk(machine_key(ROOT), __version__, error.free_bytes, error.needed_bytes)
        poll_s = POLL_S
        try:
            poll_s = self._site.report_full_disk(report).poll_s
        except RunnerError as refusal:
            # A site that is down or refuses the report is no reason to stop waiting.
            if isinstance(refusal, RefusedError) and refusal.status == 401:
                raise
        time.sleep(poll_s)


# Left free for a worker's outputs and the result.
RESERVE_BYTES = 16 * 2**20


_TEST_FILE_BYTES = 2**16


_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def free_bytes(folder: Path) -> int:
    """Returns the free space on a folder's disk. The folder need not exist yet."""
    usage = os.statvfs(_nearest_existing(folder))
    # A disk that can hold no more files is full too. Some file systems count no files at all.
    return 0 if usage.f_files and not usage.f_favail else usage.f_bavail * usage.f_frsize


def spare_bytes(folder: Path) -> int:
    """Negative once the reserve has been eaten into."""
    return free_bytes(folder) - RESERVE_BYTES


def too_full(has_bytes: int, needed_bytes: int) -> NoRoomError:
    return NoRoomError(
        f"The runner's disk is too full: it has room for {has_bytes / 2**20:,.1f} MiB, "
        f"and needs {needed_bytes / 2**20:,.1f}.",
        has_bytes,
        needed_bytes,
    )


def require_room(folder: Path, size_bytes: int = 0) -> None:
    spare = spare_bytes(folder)
    if spare < size_bytes:
        raise too_full(spare + RESERVE_BYTES, size_bytes + RESERVE_BYTES)


def is_disk_full(error: OSError) -> bool:
    return error.errno in _FULL


def require_writable(folder: Path) -> None:
    """Writes a file, because a quota does not show in the disk's free space."""
    try:
        with tempfile.TemporaryFile(dir=_nearest_existing(folder)) as file:
            file.write(bytes(_TEST_FILE_BYTES))
    except OSError as error:
        if is_disk_full(error):
            raise NoRoomError(f"The disk of {folder} is too full: {error.strerror}.") from None


def blames_the_disk(message: str) -> bool:
    """Looks for the operating system's own words, since runtimes pass on no error number."""
    return any(os.strerror(code) in message for code in _FULL)
