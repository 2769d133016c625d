"""Writes CSV that a spreadsheet opens as text and numbers, never as formulas."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from itertools import islice
from types import NoneType, SimpleNamespace
from typing import Any

Columns = Sequence[Sequence[Any]]

# Leading apostrophes count too, so that `unguard` can always undo `guard`.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")
# LibreOffice can also split a cell at a semicolon or a tab, and run the rest as a formula. `csv`
# quotes any cell that holds a character of its line terminator, so they are added to that.
_TERMINATOR = ";\t\r\n"
_ROWS_PER_CHUNK = 500


def guard(text: str) -> str:
    """Puts an apostrophe before a text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    """Removes the apostrophe that `guard` added, if it added one."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _format_cell(value: object) -> str:
    if isinstance(value, str):
        return guard(value)
    if isinstance(value, list | tuple):
        return guard(" | ".join(value))
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)


def _format_column(values: Sequence[Any]) -> Iterable[object]:
    """Returns a column's cells for `csv`, with as few Python calls as its types allow."""
    types = set(map(type, values))
    if types == {list}:
        values, types = list(map(" | ".join, values)), {str}
    if types <= {str, int, date, NoneType} or types <= {bool, NoneType}:
        # Such a column repeats a few values, so each is formatted only once.
        return map({value: _format_cell(value) for value in set(values)}.__getitem__, values)
    if types <= {float, int, datetime, NoneType}:
        return values
    return map(_format_cell, values)


def _write_rows(columns: Columns) -> str:
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator=_TERMINATOR)
    writer.writerows(zip(*map(_format_column, columns), strict=True))
    return "".join([line.removesuffix(_TERMINATOR) + "\r\n" for line in lines])


def csv_of_columns(header: Sequence[str], chunks: Iterable[Columns]) -> Iterator[str]:
    """Yields the header's line, then the lines of each chunk, which is some rows by column."""
    yield _write_rows([[name] for name in header])
    yield from map(_write_rows, chunks)


def csv_chunks(header: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Yields CSV text in pieces. None is an empty cell, and a list is joined with ` | `."""
    remaining = iter(rows)
    chunks = iter(lambda: list(zip(*islice(remaining, _ROWS_PER_CHUNK), strict=True)), [])
    return csv_of_columns(header, chunks)
