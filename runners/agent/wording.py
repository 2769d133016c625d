"""Makes any message fit for the site."""

from __future__ import annotations

from runners.protocol import MAX_TEXT_CHARS


def one_line(text: str, limit_chars: int = MAX_TEXT_CHARS) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return " ".join(printable.split())[:limit_chars] or "unknown"
