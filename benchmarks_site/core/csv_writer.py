"""Writes CSV that a spreadsheet opens as text and numbers, never as formulas.

The text is what `csv.writer` would give, with more quotes. Working a column at a time is three
times as quick.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from itertools import islice
from types import NoneType
from typing import Any

import msgspec

# Leading apostrophes count too, so that `unguard` can always undo `guard`.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")
# LibreOffice can split at semicolons and tabs as well as at commas.
_NEEDS_QUOTES = re.compile(r'[,;\t"\r\n]')
_ROWS_PER_CHUNK = 500
Columns = Sequence[Sequence[Any]]


def guard(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _cell(value: object) -> str:
    if isinstance(value, str):
        text = guard(value)
    elif isinstance(value, list | tuple):
        text = guard(" | ".join(value))
    elif isinstance(value, bool):
        text = "true" if value else "false"
    else:
        text = "" if value is None else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _cells(values: Sequence[Any]) -> Iterable[str]:
    kinds = set(map(type, values))
    if kinds == {list}:
        values, kinds = list(map(" | ".join, values)), {str}
    if kinds <= {str, int, date, NoneType} or kinds == {bool}:
        # Most such columns hold a few values, over and over.
        return map({value: _cell(value) for value in set(values)}.__getitem__, values)
    # JSON has the same digits, and comes ten times as fast.
    if kinds <= {float, NoneType}:
        text = msgspec.json.encode(values)[1:-1].decode()
        # It differs in its exponents, and in what is not finite.
        if "e" not in text and "0.0000" not in text and text.count("null") == values.count(None):
            return text.replace("null", "").split(",")
    if kinds == {datetime}:
        text = msgspec.json.encode(values)[2:-2].decode()
        if text.count("Z") == len(values):
            return text.replace("T", " ").replace("Z", "+00:00").split('","')
    return map(_cell, values)


def _lines(columns: Columns) -> str:
    # One empty cell would look like no row at all.
    return "".join(
        [(",".join(row) or '""') + "\r\n" for row in zip(*map(_cells, columns), strict=True)]
    )


def csv_of_columns(header: Sequence[str], chunks: Iterable[Columns]) -> Iterator[str]:
    """Each chunk has all the columns of some rows."""
    yield _lines([[name] for name in header])
    yield from map(_lines, chunks)


def csv_chunks(header: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """An empty cell means unknown. A list of texts is joined with ` | `."""
    remaining = iter(rows)
    chunks = iter(lambda: list(zip(*islice(remaining, _ROWS_PER_CHUNK), strict=True)), [])
    return csv_of_columns(header, chunks)
