"""Writes CSV that a spreadsheet opens as text and numbers, never as formulas."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from types import NoneType, SimpleNamespace
from typing import Any

from benchmarks_site.core.grouping import batches

Columns = Sequence[Sequence[Any]]

# Leading apostrophes count too, so that the added one can always be removed again.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")
# LibreOffice can also split a cell at a semicolon or a tab, and run the rest as a formula. `csv`
# quotes any cell that holds a character of its line terminator, so they are added to that.
_TERMINATOR = ";\t\r\n"
_ROWS_PER_CHUNK = 500


def _guard_formula(text: str) -> str:
    """Puts an apostrophe before a text that a spreadsheet would take for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguard_formula(text: str) -> str:
    """Removes the apostrophe that this module puts before a formula, if there is one."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _format_cell(value: object) -> str:
    if isinstance(value, str):
        return _guard_formula(value)
    if isinstance(value, list | tuple):
        return _guard_formula(" | ".join(value))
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
        cell_by_value = {value: _format_cell(value) for value in set(values)}
        return map(cell_by_value.__getitem__, values)
    if types <= {float, int, datetime, NoneType}:
        return values
    return map(_format_cell, values)


def _write_rows(columns: Columns) -> str:
    lines: list[str] = []
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator=_TERMINATOR)
    writer.writerows(zip(*map(_format_column, columns), strict=True))
    return "".join([line.removesuffix(_TERMINATOR) + "\r\n" for line in lines])


def csv_of_columns(header: Sequence[str], chunks: Iterable[Columns]) -> Iterator[str]:
    """Yields the header line, then the lines of each chunk. A chunk holds rows column by column."""
    yield _write_rows([[name] for name in header])
    yield from map(_write_rows, chunks)


def csv_chunks(header: Sequence[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Yields CSV text in pieces. None is an empty cell, and a list is joined with ` | `."""
    chunks = (list(zip(*batch, strict=True)) for batch in batches(rows, _ROWS_PER_CHUNK))
    return csv_of_columns(header, chunks)
