"""Splits a text into the cells of its rows."""

import csv
import re
from collections.abc import Iterator

from benchmarks_site.imports.tables.text import TableError
from benchmarks_site.imports.tables.workbook import LINE_BREAK, Sheet

# Its line, its cells, and a bit for each cell that a workbook does not store as text.
Record = tuple[int, list[str], int]

_LINE = re.compile(r"[^\r\n]+(?:\r{0,2}\n|\r)?|\r{0,2}\n|\r")
_MAX_LINE_CHARS = 2**20
_INVISIBLE = "\ufeff\u200b"


def place_of(name: str, text: str, line: int) -> str:
    return f"{name}, {'row' if isinstance(text, Sheet) else 'line'} {line}"


def _lines(text: str) -> Iterator[str]:
    for match in _LINE.finditer(text):
        if match.end() - match.start() > _MAX_LINE_CHARS:
            raise csv.Error(f"it is longer than {_MAX_LINE_CHARS} characters")
        yield match[0]


def _merged_down(sheet: Sheet, rows: Iterator[Record]) -> Iterator[Record]:
    """A cell that is merged over several rows holds for each of them."""
    held: list[tuple[int, int, str, int]] = []
    for line, cells, _ in rows:
        typed = sheet.typed.get(line, 0)
        held = [merge for merge in held if merge[1] >= line]
        for column, _, value, bit in held:
            cells += [""] * (column + 1 - len(cells))
            cells[column], typed = value, typed | bit
        for column, last in dict(sheet.merged.get(line, ())).items():
            if column < len(cells):
                held = [merge for merge in held if merge[0] != column]
                held.append((column, last, cells[column], typed & 1 << column))
        yield line, [cell.replace(LINE_BREAK, "\n") for cell in cells], typed


def _split(name: str, text: str, delimiter: str, is_raw: bool, strict: bool) -> Iterator[Record]:
    reader = csv.reader(
        _lines(text),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL,
    )
    line, has_invisible = 1, any(char in text for char in _INVISIBLE)
    try:
        for record in reader:
            cells = list(map(str.strip, record))
            if has_invisible:
                cells = [cell.strip(_INVISIBLE) for cell in cells]
            if any(cells):
                yield line, cells, 0
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            problem = (
                "this row can't be read" if "longer" in str(error) else "a quoted cell is broken"
            )
            raise TableError(f"{place_of(name, text, line)}: {problem} ({error})") from None


def records(name: str, text: str, delimiter: str, *, strict: bool) -> Iterator[Record]:
    """Empty rows are left out. Unless `strict`, a broken row ends them without an error."""
    if isinstance(text, Sheet) and delimiter == "\t":
        return _merged_down(text, _split(name, text, delimiter, True, strict))
    return _split(name, text, delimiter, False, strict)
