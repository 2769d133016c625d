"""Streams a workbook's XML. No tree is built, so memory does not grow with a part's size.

A workbook stores dates, percentages and prices as bare numbers. A cell's format says which.

A workbook's sheet, as text that every reader of tables takes.

Reads the sheets of an xlsx workbook.

openpyxl's own reader can't tell an empty cell from a formula that was never calculated, holds a
whole row in memory however long it is, and is several times slower.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, time
from functools import cache, partial
from tempfile import SpooledTemporaryFile
from typing import IO
from xml.parsers import expat

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils.cell import column_index_from_string, range_boundaries
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

from benchmarks_site.imports.tables import text as decoding
from benchmarks_site.imports.tables.archive import Archive
from benchmarks_site.imports.tables.text import NotOursError, TableError

_MAX_DEPTH = 64
_MAX_TAG_BYTES = 2**20


class Part:
    """A subclass takes what it needs from each element. It may raise ValueError or LookupError."""

    def __init__(self) -> None:
        # The elements that are open, without their prefixes.
        self.parents = [""]
        # The text since this was last cleared.
        self.pieces: list[str] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        pass

    def end(self, tag: str) -> None:
        pass

    def read(
        self, archive: Archive, path: str, progress: Callable[[int, int], None] | None = None
    ) -> None:
        member = archive.find(path)
        if member is None:
            raise archive.damaged(f"it lacks {path!r}")
        parser, fed_bytes = self._parser(), 0
        try:
            for chunk in archive.chunks(member):
                parser.Parse(chunk)
                fed_bytes += len(chunk)
                # expat scans an unfinished tag again with every chunk.
                if fed_bytes - parser.CurrentByteIndex > _MAX_TAG_BYTES:
                    raise ValueError("a tag never ends")
                if progress and fed_bytes < member.file_size:
                    progress(fed_bytes, member.file_size)
            parser.Parse(b"", True)
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise archive.damaged(f"{path!r}: {error}") from None

    def _parser(self) -> expat.XMLParserType:
        parents, start, end = self.parents, self.start, self.end

        def opened(tag: str, attributes: dict[str, str]) -> None:
            if ":" in tag:
                tag = tag.partition(":")[2]
            start(tag, attributes)
            parents.append(tag)
            if len(parents) > _MAX_DEPTH:
                raise ValueError("it is nested too deeply")

        def refuse_entities(*declaration: object) -> None:
            raise ValueError("it declares a document type")

        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = opened
        parser.EndElementHandler = lambda tag: end(parents.pop())
        parser.CharacterDataHandler = self.pieces.append
        parser.StartDoctypeDeclHandler = refuse_entities
        return parser


Speller = Callable[[float], str]

# Formats that Chinese, Japanese and Korean workbooks use without defining (ECMA-376, 18.8.30).
_BUILT_IN = dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd") | BUILTIN_FORMATS
_MAX_FORMAT_CHARS = 255
# Text in quotes, an escaped letter, a currency, a currency's sign; then colours and padding.
_LITERAL = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|([$€£¥])|\[(?![hms]+\])[^\]]*\]|[_*].'
)
_DAY_S = 86_400


def plain(value: float) -> str:
    return repr(value).removesuffix(".0")


def _moment(epoch: datetime, days: float) -> str:
    try:
        moment = from_excel(days, epoch)
    except (OverflowError, ValueError):
        moment = None
    if not isinstance(moment, datetime):
        return "#NUM!"
    return (moment.date() if moment.time() == time() else moment).isoformat()


def _literal_text(code: str) -> str:
    return "".join("".join(groups) for groups in _LITERAL.findall(code)).strip(" ()+-")


def speller(format_id: int, defined: dict[int, str], epoch: datetime) -> Speller:
    """Spells a number with every digit that is stored, and the unit that the cell shows."""
    code = defined.get(format_id, _BUILT_IN.get(format_id, ""))[:_MAX_FORMAT_CHARS]
    # The other sections are for negative numbers, zero and text.
    code = code.partition(";")[0]
    bare = _LITERAL.sub("", code).lower()
    if is_date_format(bare):
        if re.search("[dy]|mmm", bare):
            return partial(_moment, epoch)
        return lambda days: f"{days * _DAY_S:.12g} s"
    if "%" in bare:
        return lambda share: f"{share * 100:.15g}%"
    digits = re.search("general|[0#?]", _LITERAL.sub(lambda m: " " * len(m[0]), code), re.I)
    # A comma after the digits shows thousands, so the unit is not that of the stored number.
    if digits is None or re.search(r",(?![0#?])", bare):
        return plain
    before, after = _literal_text(code[: digits.start()]), _literal_text(code[digits.start() :])
    return (lambda value: f"{before}{plain(value)} {after}".strip()) if before or after else plain


# In place of a line break inside a cell, so that each line is one row.
LINE_BREAK = "\u2028"
NOT_CALCULATED = "#UNCALCULATED!"
# What a spreadsheet shows, and saves, where a formula fails.
ERRORS = frozenset(
    {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#ERROR!"}
)


class Sheet(str):
    """Line n is row n, with tabs between its cells and no quoting. Columns count from 0."""

    # For each row, a bit for each column that holds a number or an error, and not text.
    typed: dict[int, int]
    # For a row where cells are merged downwards: each one's column, and its last row.
    merged: dict[int, list[tuple[int, int]]]


_MAX_ROWS, _MAX_COLUMNS = 2**20, 2**14
_MAX_LISTED = 2**18
_MAX_TEXT_IN_MEMORY_BYTES = 2**22
_YES = ("1", "true")
# How a workbook writes a character that XML can't hold.
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
_CONTROL = re.compile(r"\r\n|[\x00-\x1a\x1c-\x1f]")


def _one_line(text: str) -> str:
    if "_x00" in text:
        text = _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: LINE_BREAK if match[0] in "\r\n" else " ", text)


class _Listing(Part):
    """The attributes of some of a small part's elements, each asked for as `parent/tag`."""

    def __init__(self, archive: Archive, path: str | None, *wanted: str) -> None:
        super().__init__()
        self.found: dict[str, list[dict[str, str]]] = {name: [] for name in wanted}
        if path:
            self.read(archive, path)

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.pieces.clear()
        if (found := self.found.get(f"{self.parents[-1]}/{tag}")) is not None:
            found.append({name.rpartition(":")[2]: text for name, text in attributes.items()})
            if len(found) > _MAX_LISTED:
                raise ValueError(f"it has more than {_MAX_LISTED} of {tag}")


class _Strings(Part):
    def __init__(self) -> None:
        super().__init__()
        self.strings: list[str] = []
        self._runs: list[str] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.pieces.clear()

    def end(self, tag: str) -> None:
        # rPh is a guide to pronunciation.
        if tag == "t" and self.parents[-1] != "rPh":
            self._runs += self.pieces
        elif tag == "si":
            self.strings.append(_one_line("".join(self._runs)))
            self._runs.clear()


@dataclass
class _Book:
    archive: Archive
    strings: list[str]
    # By a cell's style, as its attribute spells it.
    spellers: dict[str, Speller]
    # Some libraries store 0 for every formula, and ask whoever opens the file to calculate.
    awaits_calculation: bool


class _Cells(Part):
    """Goes by the cells that are there, since the size that a sheet declares is often wrong."""

    def __init__(self, book: _Book, text: IO[bytes]) -> None:
        super().__init__()
        self.typed: dict[int, int] = {}
        self.merged: dict[int, list[tuple[int, int]]] = {}
        self._book, self._text = book, text
        self._row = self._rows_written = self._column = self._typed = self._row_chars = 0
        self._cells: list[str] = []
        self._attributes: dict[str, str] = {}
        self._value: list[str] = []
        self._has_formula = False

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.pieces.clear()
        if tag == "c":
            self._attributes, self._value, self._has_formula = attributes, [], False
        elif tag == "row":
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0
        elif tag == "mergeCell":
            column, first, _, last = range_boundaries(attributes["ref"])
            if column and first and last and last > first:
                self.merged.setdefault(first, []).append((column - 1, last))

    def end(self, tag: str) -> None:
        if tag == "c":
            self._end_cell()
        elif tag == "v" or (tag == "t" and self.parents[-1] != "rPh"):
            self._value += self.pieces
        elif tag == "f":
            self._has_formula = True
        elif tag == "row" and self._cells:
            self._end_row()

    def _end_cell(self) -> None:
        letters = self._attributes.get("r", "").rstrip("0123456789")
        self._column = column_index_from_string(letters) if letters else self._column + 1
        if text := self._shown("".join(self._value), self._attributes.get("t", "n")):
            gap = self._column - 1 - len(self._cells)
            if gap < 0 or self._column > _MAX_COLUMNS:
                raise ValueError(f"the cells of row {self._row} are out of order")
            self._cells += [""] * gap
            self._cells.append(text)
            self._row_chars += len(text)

    def _shown(self, value: str, kind: str) -> str:
        if self._has_formula and kind != "str":
            is_placeholder = value == "0" and kind == "n" and self._book.awaits_calculation
            if not value or is_placeholder:
                return NOT_CALCULATED
        if not value:
            return ""
        if kind in ("n", "e"):
            self._typed |= 1 << min(self._column - 1, _MAX_COLUMNS)
        if kind == "n":
            return self._book.spellers.get(self._attributes.get("s", "0"), plain)(float(value))
        if kind == "s":
            if not value.strip().isdecimal() or int(value) >= len(self._book.strings):
                raise ValueError(f"the text of a cell in row {self._row} is missing")
            return self._book.strings[int(value)]
        if kind == "b":
            return "TRUE" if value in _YES else "FALSE"
        if kind == "e":
            return value if value in ERRORS else "#ERROR!"
        return _one_line(value)

    def _end_row(self) -> None:
        if not self._rows_written < self._row <= _MAX_ROWS:
            raise ValueError(f"row {self._row} is out of order")
        gap, archive = self._row - self._rows_written - 1, self._book.archive
        archive.expansion.sheet_text_bytes += gap + self._row_chars + len(self._cells)
        if archive.expansion.sheet_text_bytes > decoding.MAX_FILE_BYTES:
            raise TableError(f"{archive.name}: as text, it is {decoding.past_limit()}")
        self._text.write(("\n" * gap + "\t".join(self._cells) + "\n").encode())
        if self._typed:
            self.typed[self._row] = self._typed
        self._rows_written, self._cells, self._typed, self._row_chars = self._row, [], 0, 0


def _related(archive: Archive, path: str) -> dict[str, tuple[str, str]]:
    """The kind and the path of each part that this one refers to, by its id."""
    folder, name = posixpath.split(path)
    listed = "Relationships/Relationship"
    listing = _Listing(archive, posixpath.join(folder, "_rels", f"{name}.rels"), listed)
    return {
        link.get("Id", ""): (
            posixpath.basename(link.get("Type", "")),
            posixpath.normpath(posixpath.join(folder, link.get("Target", ""))).lstrip("/"),
        )
        for link in listing.found[listed]
    }


def _spellers(archive: Archive, path: str | None, counts_from_1904: bool) -> dict[str, Speller]:
    formats, styles = _Listing(archive, path, "numFmts/numFmt", "cellXfs/xf").found.values()
    try:
        defined = {int(entry["numFmtId"]): entry["formatCode"] for entry in formats}
        format_ids = [int(style.get("numFmtId", 0)) for style in styles]
    except (ValueError, KeyError):
        raise archive.damaged("its number formats are broken") from None
    epoch = MAC_EPOCH if counts_from_1904 else WINDOWS_EPOCH
    of_format = cache(lambda format_id: speller(format_id, defined, epoch))
    return {str(style): of_format(format_id) for style, format_id in enumerate(format_ids)}


def _read_sheet(book: _Book, path: str, progress: Callable[[int, int], None]) -> Sheet:
    # On disk until it is known to be within the limit.
    with SpooledTemporaryFile(_MAX_TEXT_IN_MEMORY_BYTES) as text:
        cells = _Cells(book, text)
        cells.read(book.archive, path, progress)
        text.seek(0)
        sheet = Sheet(text.read().decode())
    sheet.typed, sheet.merged = cells.typed, cells.merged
    return sheet


def read_sheets(
    archive: Archive, notices: list[str], progress: Callable[[int, int], None]
) -> Iterator[tuple[str, Sheet, bool]]:
    """Each visible sheet that holds anything: its name, its text, and whether there are others."""
    path = dict(_related(archive, "").values()).get("officeDocument", "")
    if not re.search(r"workbook\d*\.xml$", path, re.IGNORECASE):
        raise NotOursError(f"{archive.name}: this is no xlsx workbook. Save it as .xlsx or CSV.")
    wanted = ("sheets/sheet", "workbook/workbookPr", "workbook/calcPr")
    sheets, properties, calculation = _Listing(archive, path, *wanted).found.values()
    related = _related(archive, path)
    parts, strings = dict(related.values()), _Strings()
    if "sharedStrings" in parts:
        strings.read(archive, parts["sharedStrings"], progress)
    book = _Book(
        archive,
        strings.strings,
        _spellers(archive, parts.get("styles"), any(p.get("date1904") in _YES for p in properties)),
        any(entry.get("fullCalcOnLoad") in _YES for entry in calculation),
    )
    names = {}
    for entry in sheets:
        name = f"{archive.name}, sheet {' '.join(entry.get('name', '').split())[:100]}"
        if entry.get("id") not in related:
            raise archive.damaged("a sheet is missing")
        kind, part = related[entry["id"]]
        if entry.get("state", "visible") != "visible":
            notices.append(f"{name}: passed over, as it is hidden")
        elif kind == "worksheet":
            names[part.lower()] = name
    is_empty = True
    for part, name in names.items():
        if sheet := _read_sheet(book, part, progress):
            is_empty = False
            yield name, sheet, len(names) > 1
    if is_empty:
        raise NotOursError(f"{archive.name}: every visible sheet is empty")
