"""Reads the sheets of an xlsx workbook as text, with openpyxl.

This uses the streaming parser behind openpyxl's read-only mode, and not `load_workbook`. That mode
drops merged cells, shows a formula that was never calculated as an empty cell, and silently skips
rows that are out of order.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, time
from functools import cache, partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any, cast
from xml.etree.ElementTree import Element, fromstring
from xml.parsers import expat
from zipfile import ZipFile, ZipInfo

from openpyxl.packaging.relationship import get_dependents
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils.datetime import from_excel
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import ARC_ROOT_RELS, ARC_STYLE, REL_NS, SHEET_MAIN_NS

from benchmarks_site.imports.tables import text as decoding
from benchmarks_site.imports.tables.archive import Archive
from benchmarks_site.imports.tables.text import (
    LINE_BREAK,
    NOT_CALCULATED,
    SPREADSHEET_ERRORS,
    BadFileError,
    NotImportableError,
    Sheet,
)

_NumberFormatter = Callable[[float], str]

# Excel has the same limits.
_MAX_ROWS, _MAX_COLUMNS = 2**20, 2**14
# openpyxl has no limits of its own, and a few bytes of XML can take it a hundred in memory.
_MAX_XML_DEPTH = 64
_MAX_XML_NODES_HELD = 2**20
_MAX_XML_RECORDS = 2**21
_MAX_XML_NAMES = 2**12
_MAX_TAG_BYTES = 2**20
_MAX_NAMESPACE_CHARS = 200
_MAX_TEXT_IN_MEMORY_BYTES = 2**22
_ROWS_PER_PROGRESS_REPORT = 1000
_SECONDS_PER_DAY = 86_400

# Chinese, Japanese and Korean workbooks use these without defining them (ECMA-376, 18.8.30).
_FORMATS = dict.fromkeys([*range(27, 37), *range(50, 59)], "yyyy-mm-dd") | BUILTIN_FORMATS
_MAX_FORMAT_CHARS = 255
# Matches text in quotes, an escaped letter, a currency or its sign, and then colours and padding.
_FORMAT_LITERAL = re.compile(
    r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|([$€£¥])|\[(?![hms]+\])[^\]]*\]|[_*].'
)
# A workbook writes a character that XML can't hold like this, and openpyxl leaves it so.
_ESCAPED_CHARACTER = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
_CONTROL_CHARACTER = re.compile(r"\r\n|[\x00-\x1a\x1c-\x1f]")

# openpyxl warns of each feature that it would lose on saving, and we never save.
warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")


def _check_xml(chunks: Iterator[bytes], record_tag: str | None) -> None:
    """Raises ValueError for XML that would take too much memory or time to load.

    openpyxl keeps all elements and attributes, except for those inside a record that it has
    finished. A record is a sheet's row, or a shared string.
    """
    held, records, held_at_starts = 0, 0, list[int]()

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal held
        held_at_starts.append(held)
        held += 1 + len(attributes)
        if len(held_at_starts) > _MAX_XML_DEPTH:
            raise ValueError("it is nested too deeply")
        if held > _MAX_XML_NODES_HELD or records > _MAX_XML_RECORDS:
            raise ValueError("it has too many elements")

    def end(tag: str) -> None:
        nonlocal held, records
        held_before = held_at_starts.pop()
        if tag == record_tag:
            held, records = held_before, records + 1

    def check_namespace(prefix: str, uri: str) -> None:
        if len(uri or "") > _MAX_NAMESPACE_CHARS:
            raise ValueError("a namespace is too long")

    def refuse_entities(*declaration: object) -> None:
        raise ValueError("it declares a document type")

    names: dict[str, str] = {}
    parser = expat.ParserCreate(namespace_separator=" ", intern=names)
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.StartNamespaceDeclHandler = check_namespace
    parser.StartDoctypeDeclHandler = refuse_entities
    parsed_bytes = 0
    for chunk in chunks:
        parser.Parse(chunk)
        parsed_bytes += len(chunk)
        # expat scans an unfinished tag again with every chunk.
        if parsed_bytes - parser.CurrentByteIndex > _MAX_TAG_BYTES:
            raise ValueError("a tag never ends")
        if len(names) > _MAX_XML_NAMES:
            raise ValueError("it has too many kinds of element")


class _CheckedParts:
    """A replacement for openpyxl's ZipFile that checks each part's XML before it is read."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def member(self, path: str) -> ZipInfo:
        member = self._archive.find(path)
        if member is None:
            raise ValueError(f"it lacks {path!r}")
        return member

    def read(self, path: str) -> bytes:
        _check_xml(self._archive.chunks(self.member(path)), None)
        return b"".join(self._archive.chunks(self.member(path)))

    def open(self, path: str, record: str = "si") -> IO[bytes]:
        """Opens a part to be streamed. openpyxl calls this only for the shared strings."""
        _check_xml(self._archive.chunks(self.member(path)), f"{SHEET_MAIN_NS} {record}")
        return self._archive.open(self.member(path))


class _SheetParser(WorkSheetParser):
    """A parser that reads a sheet's saved values, and marks the formulas that have none."""

    # Some libraries save 0 for every formula, and ask whoever opens the file to calculate.
    zeros_are_placeholders = False

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        value, data_type = cell["value"], cell["data_type"]
        # A formula of the type "str" with no value gave an empty text.
        is_missing = value is None and data_type != "str"
        is_placeholder = self.zeros_are_placeholders and value == 0 and data_type == "n"
        if (is_missing or is_placeholder) and element.find(FORMULA_TAG) is not None:
            cell.update(value=NOT_CALCULATED, data_type="s")
        return cell


def _format_plainly(value: float) -> str:
    return repr(value).removesuffix(".0")


def _format_date(epoch: datetime, days: float) -> str:
    try:
        moment = from_excel(days, epoch)
    except (OverflowError, ValueError):
        moment = None
    if not isinstance(moment, datetime):
        return "#NUM!"
    return (moment.date() if moment.time() == time() else moment).isoformat()


def _literal_text(code: str) -> str:
    """Returns the fixed text in part of a number format, such as a unit or a currency."""
    return "".join("".join(groups) for groups in _FORMAT_LITERAL.findall(code)).strip(" ()+-")


def _number_formatter(code: str, epoch: datetime) -> _NumberFormatter:
    """Returns a function that writes every stored digit, with the unit that this format shows.

    A workbook stores dates, percentages and prices as bare numbers. Only the format says which.
    """
    # The other sections are for negative numbers, zero and text.
    code = code[:_MAX_FORMAT_CHARS].partition(";")[0]
    bare = _FORMAT_LITERAL.sub("", code).lower()
    if is_date_format(bare):
        if re.search("[dy]|mmm", bare):
            return partial(_format_date, epoch)
        return lambda days: f"{days * _SECONDS_PER_DAY:.12g} s"
    if "%" in bare:
        return lambda share: f"{share * 100:.15g}%"
    blanked = _FORMAT_LITERAL.sub(lambda match: " " * len(match[0]), code)
    digits = re.search("general|[0#?]", blanked, re.IGNORECASE)
    # A comma after the digits shows thousands, so the unit is not that of the stored number.
    if digits is None or re.search(r",(?![0#?])", bare):
        return _format_plainly
    before, after = _literal_text(code[: digits.start()]), _literal_text(code[digits.start() :])
    if not before and not after:
        return _format_plainly
    return lambda value: f"{before}{_format_plainly(value)} {after}".strip()


def _formatters_by_style(styles: Element, epoch: datetime) -> dict[int, _NumberFormatter]:
    # openpyxl's Stylesheet would reject a whole workbook over one invalid font or colour.
    codes = _FORMATS | {
        int(entry.attrib["numFmtId"]): entry.attrib["formatCode"]
        for entry in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    formatter = cache(partial(_number_formatter, epoch=epoch))
    return {
        style_id: formatter(codes.get(int(style.get("numFmtId", 0)), ""))
        for style_id, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
    }


def _on_one_line(text: str) -> str:
    """Returns a cell's text with line breaks and other control characters replaced."""
    if "_x00" in text:
        text = _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text)
    if text.isprintable():
        return text
    return _CONTROL_CHARACTER.sub(lambda match: LINE_BREAK if match[0] in "\r\n" else " ", text)


class _Workbook:
    """An open workbook, with the shared strings and number formats that its sheets refer to."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._parts = _CheckedParts(archive)
        as_zip_file = cast(ZipFile, self._parts)
        links = get_dependents(as_zip_file, ARC_ROOT_RELS).find(f"{REL_NS}/officeDocument")
        path = next((link.target for link in links), "")
        if not re.search(r"workbook\d*\.xml$", path, re.IGNORECASE):
            raise NotImportableError(
                f"{archive.name}: this is not an ordinary xlsx workbook. "
                "Save it as an Excel workbook (.xlsx) or CSV."
            )
        reader = ExcelReader(archive.file, read_only=True, data_only=True, keep_links=False)
        reader.archive = as_zip_file
        reader.read_manifest()
        reader.read_strings()
        reader.read_workbook()
        self.sheets = list(reader.parser.find_sheets())
        self._strings = reader.shared_strings
        self._formatters: dict[int, _NumberFormatter] = {}
        if archive.find(ARC_STYLE):
            styles = fromstring(self._parts.read(ARC_STYLE))
            self._formatters = _formatters_by_style(styles, reader.wb.epoch)
        # openpyxl reports this flag as set where it is absent, as it is in what Excel saves.
        settings = fromstring(self._parts.read(path)).iterfind("{*}calcPr")
        self._awaits_calculation = any(s.get("fullCalcOnLoad") in ("1", "true") for s in settings)

    def read_sheet(self, path: str, progress: Callable[[int, int], None]) -> Sheet:
        """Returns the text of the sheet in this part, and reports how many bytes are read."""
        typed_by_row, last_row = {}, 0
        # The text stays on disk until it is known to be within the limit.
        with (
            self._parts.open(path, "row") as source,
            SpooledTemporaryFile(_MAX_TEXT_IN_MEMORY_BYTES) as text,
        ):
            parser = _SheetParser(source, self._strings, data_only=True)
            parser.zeros_are_placeholders = self._awaits_calculation
            for count, (row, cells) in enumerate(parser.parse(), 1):
                # Otherwise it would keep the height of every row.
                parser.row_dimensions.clear()
                if count % _ROWS_PER_PROGRESS_REPORT == 0:
                    progress(source.tell(), self._parts.member(path).file_size)
                texts, typed = self._row_texts(row, cells)
                if not texts:
                    continue
                if not last_row < row <= _MAX_ROWS:
                    raise ValueError(f"row {row} is out of order")
                self._count_text(row - last_row - 1)
                text.write(("\n" * (row - last_row - 1) + "\t".join(texts) + "\n").encode())
                last_row = row
                if typed:
                    typed_by_row[row] = typed
            text.seek(0)
            sheet = Sheet(text.read().decode())
        sheet.workbook, sheet.typed, sheet.merged = self._archive.name, typed_by_row, {}
        for merge in parser.merged_cells.mergeCell if parser.merged_cells else ():
            if merge.max_row > merge.min_row:
                sheet.merged.setdefault(merge.min_row, []).append(
                    (merge.min_col - 1, merge.max_row)
                )
        return sheet

    def _row_texts(self, row: int, cells: list[Any]) -> tuple[list[str], int]:
        """Returns the texts of a row's cells, and a bit for each that is a number or an error."""
        texts, typed = list[str](), 0
        for cell in cells:
            if cell["value"] is None or cell["value"] == "":
                continue
            gap = cell["column"] - 1 - len(texts)
            if gap < 0 or cell["column"] > _MAX_COLUMNS:
                raise ValueError(f"the cells of row {row} are out of order")
            texts += [""] * gap
            if cell["data_type"] in ("n", "e"):
                typed |= 1 << len(texts)
            texts.append(self._cell_text(cell["value"], cell["data_type"], cell["style_id"]))
            self._count_text(gap + len(texts[-1]) + 1)
        return texts, typed

    def _cell_text(self, value: Any, data_type: str, style_id: int) -> str:
        if data_type == "n":
            return self._formatters.get(style_id, _format_plainly)(float(value))
        if data_type == "b":
            return "TRUE" if value else "FALSE"
        if data_type == "e":
            return str(value) if value in SPREADSHEET_ERRORS else "#ERROR!"
        return _on_one_line(str(value))

    def _count_text(self, size_bytes: int) -> None:
        self._archive.unpacked.sheet_text_bytes += size_bytes
        if self._archive.unpacked.sheet_text_bytes > decoding.MAX_FILE_BYTES:
            raise BadFileError(
                f"{self._archive.name}: as text, it is {decoding.too_large_phrase()}"
            )


@contextmanager
def _reporting_damage(archive: Archive) -> Iterator[None]:
    try:
        yield
    # openpyxl has no error of its own for a damaged file. The XML parser's is a SyntaxError.
    except (
        *(expat.ExpatError, SyntaxError, ValueError, TypeError),
        *(LookupError, AttributeError, ArithmeticError, OSError),
    ) as error:
        raise BadFileError(
            f"{archive.name}: the workbook is damaged, or can't be read ({str(error)[:100]}). "
            "Save it again from a spreadsheet program, or as CSV."
        ) from None


def read_sheets(
    archive: Archive, notices: list[str], progress: Callable[[int, int], None]
) -> Iterator[tuple[str, Sheet, bool]]:
    """Yields the name and text of each visible sheet with cells, and whether there are others."""
    names_by_path = {}
    with _reporting_damage(archive):
        book = _Workbook(archive)
        for entry, link in book.sheets:
            name = f"{archive.name}, sheet {' '.join(entry.name.split())[:100]}"
            if entry.state not in ("visible", None):
                notices.append(f"{name}: passed over, as it is hidden")
            elif link.Type.endswith("/worksheet"):
                names_by_path[link.target.lower()] = name
    is_empty = True
    for path, name in names_by_path.items():
        with _reporting_damage(archive):
            sheet = book.read_sheet(path, progress)
        if sheet:
            is_empty = False
            yield name, sheet, len(names_by_path) > 1
    if is_empty:
        raise NotImportableError(f"{archive.name}: every visible sheet is empty")
