"""Finds a table's header row, and says which column each of its cells names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from benchmarks_site.imports.tables.cells import unit_size
from benchmarks_site.imports.tables.records import place_of, records
from benchmarks_site.imports.tables.text import TableError
from benchmarks_site.imports.tables.workbook import Sheet

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
_HEAD_CHARS = 2**15
_MAX_NAME_CHARS = 60
_UNIT_IN_BRACKETS = re.compile(r"(.+?)[(\[]([^()\[\]]+)[)\]]")
_UNIT_AT_END = re.compile(r"(.+)[ _,/]([^ _,]+)")


@dataclass(frozen=True)
class Columns:
    """A kind of table. `numbers` maps each numeric column to the units its cells may carry."""

    required: Sequence[str]
    optional: Sequence[str]
    numbers: Mapping[str, Mapping[str, float]]
    dates: Sequence[str] = ("date",)
    # Other names for columns, without a unit: the header or each cell has to state one.
    aliases: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Header:
    delimiter: str
    line: int
    cells: Sequence[str]
    names: list[str]
    # For each column that goes by an alias, the unit in the header, or "".
    units: dict[str, str] = field(default_factory=dict)


def column_name(cell: str) -> str:
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def _aliased(cell: str, name: str, columns: Columns) -> tuple[str, str] | None:
    """The column that this cell names in other words, and its unit."""
    if len(cell) > _MAX_NAME_CHARS:
        return None
    cell = " ".join(cell.split())
    match = _UNIT_IN_BRACKETS.fullmatch(cell)
    column = match and columns.aliases.get(column_name(match[1]))
    if match and column and (name != column or match[2] == "%"):
        return column, match[2].strip()
    if name in columns.aliases and name != columns.aliases[name]:
        return columns.aliases[name], ""
    match = _UNIT_AT_END.fullmatch(cell)
    column = match and columns.aliases.get(column_name(match[1]))
    if match and column and name != column and unit_size(match[2], columns.numbers.get(column, {})):
        return column, match[2]
    return None


def _with_aliases(header: Header, columns: Columns) -> Header:
    if not any(alias in name for name in header.names for alias in columns.aliases):
        return header
    names, units, exact = list(header.names), {}, set(header.names)
    for index, (cell, name) in enumerate(zip(header.cells, header.names, strict=True)):
        found = _aliased(cell, name, columns)
        # A column under its own name wins.
        if found and (found[0] == name or found[0] not in exact):
            names[index], units[found[0]] = found
    return Header(header.delimiter, header.line, header.cells, names, units)


# Every format asks about the same text in turn.
@lru_cache(maxsize=2)
def _first_rows(head: str, is_sheet: bool) -> list[Header]:
    if is_sheet:
        head = Sheet(head)
        head.typed, head.merged = {}, {}
    # A sheet may also hold a CSV file's lines in its first column.
    return [
        Header(delimiter, line, cells, list(map(column_name, cells)))
        for delimiter in ("\t,;|" if is_sheet else _DELIMITERS)
        for line, cells, _ in islice(records("", head, delimiter, strict=False), _MAX_TITLE_ROWS)
    ]


def possible_headers(text: str, columns: Columns) -> Iterator[Header]:
    """The rows near the start, split in each way."""
    head = text[: _HEAD_CHARS + 1]
    if len(head) > _HEAD_CHARS:
        # Part of a header would lose its last columns without a word.
        head = head[: max(map(head.rfind, "\r\n")) + 1]
    rows = _first_rows(head, isinstance(text, Sheet))
    return (_with_aliases(row, columns) for row in rows)


def find_header(name: str, text: str, columns: Columns) -> Header:
    nearest: list[str] = []
    for header in possible_headers(text, columns):
        found = [column for column in columns.required if column in header.names]
        if len(found) == len(columns.required):
            _check(place_of(name, text, header.line), header, columns)
            return header
        nearest = max(nearest, found, key=len)
    if not text or text.isspace():
        raise TableError(f"{name}: the file is empty")
    lacking = ", ".join(column for column in columns.required if column not in nearest)
    raise TableError(f"{name}: found no header row with the columns: {lacking}")


def _check(place: str, header: Header, columns: Columns) -> None:
    for column in sorted({*columns.required, *columns.optional}):
        if header.names.count(column) > 1:
            cells = [
                cell
                for cell, name in zip(header.cells, header.names, strict=True)
                if name == column
            ]
            raise TableError(
                f"{place}: there are two columns named {column}: {cells[0]!r} and {cells[1]!r}"
            )
    for column, unit in header.units.items():
        allowed = columns.numbers.get(column, {})
        if unit and unit_size(unit, allowed) is None:
            takes = f"only {', '.join(allowed)}" if allowed else "no unit"
            raise TableError(f"{place}, column {column}: it is in {unit!r}, but takes {takes}")
