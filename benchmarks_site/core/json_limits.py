"""Checks JSON against size limits before it is parsed.

Two bytes of JSON can take a hundred in memory, so a limit on its length is not enough.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

_CHUNK_BYTES = 2**20


def _outside_strings(data: bytes) -> Iterator[bytes]:
    unescaped = np.frombuffer(data.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    starts_inside = False
    for start in range(0, len(unescaped), _CHUNK_BYTES):
        chunk = unescaped[start : start + _CHUNK_BYTES]
        is_inside = np.logical_xor.accumulate(chunk == ord('"')) ^ starts_inside
        starts_inside = is_inside[-1]
        yield chunk[~is_inside].tobytes()


@dataclass(frozen=True)
class JsonLimits:
    # Values that hold no others. There is one more of them than there are commas.
    values: int
    containers: int

    def _excess(self, pieces: Iterable[bytes]) -> str | None:
        values, containers = 1, 0
        for piece in pieces:
            values += piece.count(b",")
            containers += piece.count(b"[") + piece.count(b"{")
            if containers > self.containers:
                return f"more than the limit of {self.containers:,} arrays and objects"
            if values > self.values:
                return f"more than the limit of {self.values:,} values"
        return None

    def excess_in(self, text: str) -> str | None:
        """Returns a phrase for the limit that this JSON exceeds, or None if it is within both."""
        if len(text) <= self.containers:
            return None
        data = text.encode()
        # The first count includes what is inside strings. It is quick, and usually enough.
        return self._excess([data]) and self._excess(_outside_strings(data))
