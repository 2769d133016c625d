"""Counts what is in JSON before it is parsed: two bytes of it can take a hundred in memory."""

import json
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
    # Those with no others inside: one more than the commas.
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

    def excess_in(self, data: bytes) -> str | None:
        # Most are settled without looking for strings.
        if len(data) <= self.containers or not self._excess([data]):
            return None
        if (encoding := json.detect_encoding(data)) != "utf-8":
            data = data.decode(encoding, "replace").encode()
        return self._excess(_outside_strings(data))
