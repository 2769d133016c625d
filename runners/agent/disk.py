"""Checks the free space on the disk, and waits for room while keeping the site informed."""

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
from runners.agent.site import Backoff, SiteApi
from runners.devices.system import ROOT
from runners.errors import RunnerError
from runners.protocol.job import FullDisk
from runners.terminal import say
from runners.uploads.client import RefusedError

T = TypeVar("T")
# A job that fills the disk loses one of its few attempts, so the next claim is put off.
_BACKOFF_RANGE_S = (60.0, 1800.0)
POLL_S = 5.0
# This much is left free for a worker's outputs and the result.
RESERVE_BYTES = 16 * 2**20
_TEST_FILE_BYTES = 2**16
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())


def _free_bytes(folder: Path) -> int:
    """Returns the free space on a folder's disk. The folder need not exist yet."""
    usage = os.statvfs(_nearest_existing(folder))
    # A disk that can hold no more files is full too. Some file systems count no files at all.
    return 0 if usage.f_files and not usage.f_favail else usage.f_bavail * usage.f_frsize


def spare_bytes(folder: Path) -> int:
    """Returns the free space beyond the reserve, which is negative if part of that is used."""
    return _free_bytes(folder) - RESERVE_BYTES


def _no_room_error(available_bytes: int, needed_bytes: int) -> NoRoomError:
    return NoRoomError(
        f"The runner's disk is too full: it has room for {available_bytes / 2**20:,.1f} MiB, "
        f"and needs {needed_bytes / 2**20:,.1f} MiB.",
        available_bytes,
        needed_bytes,
    )


def require_room(folder: Path, size_bytes: int = 0) -> None:
    """Raises NoRoomError unless `size_bytes` fit on the folder's disk, beyond the reserve."""
    available_bytes = spare_bytes(folder)
    if available_bytes < size_bytes:
        raise _no_room_error(available_bytes + RESERVE_BYTES, size_bytes + RESERVE_BYTES)


def is_disk_full(error: OSError) -> bool:
    return error.errno in _DISK_FULL_ERRNOS


def require_writable(folder: Path) -> None:
    """Raises NoRoomError unless a test file can be written. Free space does not show a quota."""
    try:
        with tempfile.TemporaryFile(dir=_nearest_existing(folder)) as file:
            file.write(bytes(_TEST_FILE_BYTES))
    except OSError as error:
        if is_disk_full(error):
            raise NoRoomError(f"The disk of {folder} is too full: {error.strerror}.") from None


def mentions_full_disk(message: str) -> bool:
    """Returns whether an error message says that the disk is full.

    Runtimes pass on no error number, so this looks for the operating system's own text.
    """
    return any(os.strerror(code) in message for code in _DISK_FULL_ERRNOS)


class DiskWatch:
    """Waits while the disk is full. With `once`, it raises RunnerError instead of waiting."""

    def __init__(self, site: SiteApi, home: Path, once: bool) -> None:
        self._site, self._home, self._once = site, home, once
        self.backoff = Backoff(*_BACKOFF_RANGE_S)
        self._warned_needed_bytes: int | None = None

    def retry_while_full(self, action: Callable[[], T]) -> T:
        """Repeats the action for as long as it fails for lack of room."""
        was_full = False
        while True:
            try:
                outcome = action()
            except NoRoomError as error:
                no_room = error
            except OSError as error:
                if not is_disk_full(error):
                    raise
                no_room = NoRoomError(f"The runner's disk is too full: {error.strerror}.")
            else:
                if was_full:
                    say("The disk has room again.")
                return outcome
            if not was_full:
                self._warn(no_room)
            was_full = True
            self._report_and_sleep(no_room)

    def require_writable(self) -> None:
        """Raises NoRoomError unless the home and the temporary folder can both be written."""
        require_room(self._home)
        require_writable(self._home)
        # On a full disk, tempfile.gettempdir() would fail or settle on some other folder.
        require_writable(Path(os.environ.get("TMPDIR") or "/tmp").absolute())

    def pause_after(self, error: NoRoomError) -> None:
        """Waits after a job ran out of room, until space is freed or the pause is over."""
        self._warn(error)
        deadline_s, start_bytes = time.monotonic() + self.backoff.next_s(), _free_bytes(self._home)
        enough_bytes = start_bytes + RESERVE_BYTES
        # If even the reserve is used, no pause is needed: no job is claimed until it is free.
        while RESERVE_BYTES <= (now_bytes := _free_bytes(self._home)) < enough_bytes:
            if time.monotonic() >= deadline_s:
                return
            self._report_and_sleep(NoRoomError(str(error), now_bytes, error.needed_bytes))

    def warn_of_oversized_jobs(self, room_bytes: int, needed_bytes: int | None) -> None:
        """Warns, once, that the site has held back jobs whose files would not fit."""
        if needed_bytes and needed_bytes != self._warned_needed_bytes:
            self._warn(_no_room_error(room_bytes, needed_bytes))
        self._warned_needed_bytes = needed_bytes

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
        except RunnerError as report_error:
            # A site that is down or refuses the report is no reason to stop waiting.
            if isinstance(report_error, RefusedError) and report_error.status == 401:
                raise
        time.sleep(poll_s)
