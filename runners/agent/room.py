"""Whether the disk has room."""

from __future__ import annotations

import errno
import os
import shutil
from pathlib import Path

from runners.agent.errors import NoRoomError

# Left free for a worker's outputs and the result.
RESERVE_BYTES = 16 * 2**20
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def spare_bytes(folder: Path) -> int:
    """Negative once the reserve has been eaten into."""
    return shutil.disk_usage(folder).free - RESERVE_BYTES


def require_room(folder: Path, size_bytes: int = 0) -> None:
    spare = spare_bytes(folder)
    if spare < size_bytes:
        raise NoRoomError(
            f"The runner's disk is too full: it has {(spare + RESERVE_BYTES) / 2**20:,.1f} MiB "
            f"free, and needs {(size_bytes + RESERVE_BYTES) / 2**20:,.1f}."
        )


def blames_the_disk(message: str) -> bool:
    """By its words, since a worker's error comes as text."""
    return any(os.strerror(code) in message for code in _FULL)
