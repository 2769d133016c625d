"""Checks untrusted JSON: its size before it is parsed, and its values afterwards.

Two bytes of JSON can take a hundred in memory, so a limit on its length is not enough.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_CHUNK_BYTES = 2**20
_MAX_DEPTH = 32
_SCALAR_TYPES = frozenset({int, float, bool, type(None)})


def _outside_strings(data: bytes) -> Iterator[bytes]:
    """Yields the JSON in chunks, without the contents of its strings."""
    unescaped = np.frombuffer(data.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    starts_inside = False
    for start in range(0, len(unescaped), _CHUNK_BYTES):
        chunk = unescaped[start : start + _CHUNK_BYTES]
        is_inside = np.logical_xor.accumulate(chunk == ord('"')) ^ starts_inside
        starts_inside = is_inside[-1]
        yield chunk[~is_inside].tobytes()


@dataclass(frozen=True)
class JsonLimits:
    """Limits how many values a JSON text may hold, and how many arrays and objects."""

    # This counts scalar values. A JSON text has one more of them than it has commas.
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

    def exceeded_limit(self, text: str) -> str | None:
        """Returns a phrase for the limit that this JSON exceeds, or None if it is within both."""
        if len(text) <= self.containers:
            return None
        data = text.encode()
        # The first count includes what is inside strings. It is quick, and usually enough.
        return self._excess([data]) and self._excess(_outside_strings(data))


def check_storable(value: object, depth: int = 0) -> None:
    """Raises ValueError if parsed JSON could not be stored and shown again.

    This covers free-form and unknown fields, which no schema checks. It rejects deep nesting and
    unpaired surrogates.
    """
    if depth > _MAX_DEPTH:
        raise ValueError(f"a field is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, str):
        if not value.isascii() and any("\ud800" <= char <= "\udfff" for char in value):
            raise ValueError(f"{value[:60]!r} holds half of a Unicode character")
    elif isinstance(value, dict):
        for name, item in value.items():
            if not (isinstance(name, str) and name.isascii()):
                check_storable(name)
            item_type = type(item)
            needs_no_check = item_type in _SCALAR_TYPES or (item_type is str and item.isascii())
            # A run's samples are known to be numbers, and there may be a million.
            if (not needs_no_check or depth == _MAX_DEPTH) and (depth, name) != (2, "samples_ms"):
                check_storable(item, depth + 1)
    elif isinstance(value, list):
        for item in value:
            check_storable(item, depth + 1)


class FieldProblem(NamedTuple):
    """Says what is wrong with a JSON value. `path` is empty if the error names no field."""

    path: str
    problem: str

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}" if self.path else self.problem


def describe_field_error(error: ValueError) -> FieldProblem:
    """Returns the field and the problem of an error. msgspec gives them only in its message."""
    problem, _, path = str(error).rpartition(" - at `$.")
    return FieldProblem(path.rstrip("`"), problem) if problem else FieldProblem("", str(error))
