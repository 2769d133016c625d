"""Whether the disk has room."""

from __future__ import annotations

import errno
import os
import tempfile
from pathlib import Path

from runners.agent.errors import NoRoomError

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


def require_writable(folder: Path) -> None:
    """Writes a file, because a quota does not show in the disk's free space."""
    try:
        with tempfile.TemporaryFile(dir=_nearest_existing(folder)) as file:
            file.write(bytes(_TEST_FILE_BYTES))
    except OSError as error:
        if error.errno in _FULL:
            raise NoRoomError(f"The disk of {folder} is too full: {error.strerror}.") from None


def blames_the_disk(message: str) -> bool:
    """By its words, since a worker's error comes as text."""
    return any(os.strerror(code) in message for code in _FULL)
