"""Keeps two runs on one machine from timing at once.

Gives a run a folder to work in, and removes what killed runs have left behind.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import threading
from pathlib import Path
from typing import Callable, Iterator

# Not in anyone's home, nor under TMPDIR: every user and every runner must find the same file.
LOCK_PATH = Path("/tmp/paretoboard-timing.lock")
_POLL_S = 0.5


def _open_lock() -> int:
    # Linux refuses O_CREAT on another user's file in /tmp, even if it is only read.
    try:
        descriptor = os.open(LOCK_PATH, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return os.open(LOCK_PATH, os.O_RDONLY)
    os.fchmod(descriptor, 0o644)
    return descriptor


def _queue(descriptor: int, checkpoint: Callable[[], object]) -> None:
    """Waits in a thread, because one who polls for the lock would never beat those who block."""
    # The lock lasts while either copy is open, so a turn that comes too late is given up at once.
    copy = os.dup(descriptor)

    def wait() -> None:
        try:
            fcntl.flock(copy, fcntl.LOCK_EX)
        finally:
            os.close(copy)

    thread = threading.Thread(target=wait, name="lock", daemon=True)
    thread.start()
    while thread.is_alive():
        checkpoint()
        thread.join(_POLL_S)


@contextlib.contextmanager
def machine_to_ourselves(
    on_wait: Callable[[], object], checkpoint: Callable[[], object] | None = None
) -> Iterator[None]:
    """Held while compiling too, since that would disturb another run's timing as much.

    `checkpoint` is called now and then during the wait, and may raise to end it.
    """
    descriptor = _open_lock()
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            if checkpoint:
                _queue(descriptor, checkpoint)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def lock_if_free(folder: Path) -> int | None:
    """Returns a descriptor that holds the folder's lock, or None if another process holds it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextlib.contextmanager
def locked_folder(folder: Path) -> Iterator[int]:
    """Takes turns with other processes at a folder's contents. Gives the folder's descriptor."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)
