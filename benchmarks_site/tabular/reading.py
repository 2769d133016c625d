"""Finds the table in a file, and hands out its rows with errors that name the line."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from pathlib import Path

from benchmarks_site.tabular.cells import (
    find_day_first,
    find_decimal_marks,
    parse_moment,
    parse_number,
)
from benchmarks_site.tabular.decoding import read_text
from benchmarks_site.tabular.errors import TableError
from benchmarks_site.tabular.writing import unguard

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_HEAD_CHARS = 2**15
_BLANKS = {"", "-", "–", "—", "n/a", "#n/a", "na", "null", "none"}


@dataclass(frozen=True)
class Columns:
    """A kind of table. `numbers` maps each numeric column to the units its cells may carry."""

    required: Sequence[str]
    optional: Sequence[str]
    numbers: Mapping[str, Mapping[str, float]]
    dates: Sequence[str] = ("date",)


@dataclass
class Row:
    place: str
    cells: dict[str, str]
    columns: Columns
    decimal_mark: str | None = None
    day_first: bool | None = None

    def error(self, problem: object, column: str | None = None) -> TableError:
        return TableError(f"{self.place}{f', column {column}' if column else ''}: {problem}")

    def text(self, column: str) -> str:
        value = unguard(self.cells.get(column, ""))
        if not value and column in self.columns.required:
            raise self.error("this cell is empty", column)
        return value

    def name(self, column: str) -> str:
        """The text on one line: a cell that was wrapped still names the same thing."""
        return " ".join(self.text(column).split())

    def _value(self, column: str) -> str | None:
        """The cell, unless it holds one of the usual ways to write "nothing"."""
        value = self.text(column)
        return None if value.lower() in _BLANKS and column not in self.columns.required else value

    def number(self, column: str) -> float | None:
        value = self._value(column)
        try:
            units = self.columns.numbers[column]
            return None if value is None else parse_number(value, self.decimal_mark, units)
        except ValueError as error:
            raise self.error(error, column) from None

    def integer(self, column: str) -> int | None:
        value = self.number(column)
        if value is not None and not value.is_integer():
            raise self.error(f"{self.text(column)!r} is not a whole number", column)
        return None if value is None else int(value)

    def moment(self, column: str) -> datetime | None:
        value = self._value(column)
        try:
            return None if value is None else parse_moment(value, self.day_first)
        except ValueError as error:
            raise self.error(error, column) from None

    def choice(self, column: str, choices: Sequence[str]) -> str | None:
        value = self._value(column)
        if value is not None and value.lower() not in choices:
            raise self.error(f"{value!r} is not one of: {', '.join(choices)}", column)
        return value and value.lower()


@dataclass
class Table:
    rows: list[Row] = field(default_factory=list)
    # What the reader assumed or passed over.
    notices: list[str] = field(default_factory=list)


def _column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def _records(path: str, text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for record in reader:
            cells = [cell.strip().strip("\ufeff\u200b") for cell in record]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise TableError(f"{path}, line {line}: a quoted cell is broken ({error})") from None


def _find_header(path: str, text: str, columns: Columns) -> tuple[str, int, list[str]]:
    nearest: list[str] = []
    for delimiter in _DELIMITERS:
        for line, cells in islice(_records(path, text, delimiter, False), _MAX_TITLE_ROWS):
            names = [_column_name(cell) for cell in cells]
            found = [name for name in columns.required if name in names]
            if len(found) == len(columns.required):
                return delimiter, line, names
            nearest = max(nearest, found, key=len)
    if not text.strip():
        raise TableError(f"{path}: the file is empty")
    lacking = ", ".join(name for name in columns.required if name not in nearest)
    raise TableError(f"{path}: found no header row with the columns: {lacking}")


def has_columns(text: str, *names: str) -> bool:
    """Whether a header row with all of these comes near the start."""
    try:
        _find_header("", text[:_HEAD_CHARS], Columns(names, (), {}))
    except TableError:
        return False
    return True


def read_table(path: Path, columns: Columns) -> Table:
    notices: list[str] = []
    table = parse_table(str(path), read_text(path, notices), columns)
    table.notices[:0] = notices
    return table


def parse_table(path: str, text: str, columns: Columns) -> Table:
    """Columns go by their names in lower case, with `_` for each run of other characters."""
    table = Table()
    delimiter, header_line, names = _find_header(path, text, columns)
    known = {*columns.required, *columns.optional}
    for name in sorted(known):
        if names.count(name) > 1:
            raise TableError(f"{path}, line {header_line}: there are two columns named {name}")
    unknown = [name for name in names if name and name not in known]
    if unknown:
        table.notices.append(f"{path}: passed over these columns: {', '.join(unknown)}")

    for line, cells in _records(path, text, delimiter, True):
        is_comment = cells[0].startswith("#") and not any(cells[1:])
        # Files that were joined repeat their header.
        if line <= header_line or is_comment or list(map(_column_name, cells)) == names:
            continue
        row = Row(f"{path}, line {line}", dict(zip(names, cells, strict=False)), columns)
        if any(cells[len(names) :]):
            raise row.error(
                f"{len(cells)} cells under {len(names)} columns. "
                f"Put a cell that holds {delimiter!r} in double quotes."
            )
        table.rows.append(row)
    if not table.rows:
        raise TableError(f"{path}: there are no rows under the header")

    marks = find_decimal_marks(row.cells.get(c, "") for row in table.rows for c in columns.numbers)
    # Where no number settles it, commas between cells mean that decimals have a point.
    marks = marks or ({"."} if delimiter == "," else set())
    day_first = find_day_first(row.cells.get(c, "") for row in table.rows for c in columns.dates)
    for row in table.rows:
        row.day_first = day_first
        row.decimal_mark = next(iter(marks)) if len(marks) == 1 else None
    return table
