"""The ways in which an attempt at a job ends with no result, and how the site is told why."""

from __future__ import annotations

from runners.protocol.result import MAX_TEXT_CHARS


class WithdrawnError(Exception):
    """The site has cancelled the job, or given it to another attempt."""


class UnfitJobError(Exception):
    """No attempt on this device can do the job."""


class ObstructedError(Exception):
    """Another attempt may do better."""


class NoRoomError(ObstructedError):
    """The disk is too full. `needed_bytes` is the free space that would do, if that is known."""

    def __init__(self, message: str, free_bytes: int = 0, needed_bytes: int | None = None) -> None:
        super().__init__(message)
        self.free_bytes, self.needed_bytes = free_bytes, needed_bytes


def one_line(text: str, limit_chars: int = MAX_TEXT_CHARS) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return " ".join(printable.split())[:limit_chars] or "unknown"
