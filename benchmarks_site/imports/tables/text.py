"""From a file's bytes to its text."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path


class TableError(Exception):
    """A file can't be read. The message is one line that names the place and the cause."""


class NotOursError(TableError):
    """A file holds nothing to import. Among a folder's files, it is passed over with a notice."""


MAX_FILE_BYTES = 128 * 2**20
ZIP_STARTS = (b"PK\x03\x04", b"PK\x05\x06")

# Each is looked for only in a text that holds its first part, since a search is slow.
_CLUTTER = {
    # A terminal's codes: colours and the cursor, titles and links, and the character set.
    "\x1b": re.compile(r"\x1b(?:\[[0-?]*[@-~]|\][^\x07\x1b\r\n]*(?:\x07|\x1b\\)|\([0-B]|[=>])"),
    # Colour codes, copied from a console or pager that showed them instead.
    **{
        shown: re.compile(rf"{re.escape(shown)}[\d;]*[mK]")
        for shown in ("←[", "␛[", "^[[", "#033[")
    },
    "```": re.compile(r"^```\w*(?=\r?$)", re.MULTILINE),
    # Ctrl-Z ends some Windows files.
    "\x1a": re.compile(r"\x1a\Z"),
    # Files that were joined each bring their byte-order mark.
    "\ufeff": re.compile("\ufeff"),
}
# Removing them keeps a string for each gap.
_MAX_CLUTTER = 8_000_000
# PowerShell reads a program's UTF-8 in the console's code page before it writes it to a file.
_MISREAD_MICROSECONDS = {
    f"{micro}s".encode().decode(page) for micro in "µμ" for page in ("cp437", "cp850", "cp1252")
}
_NOT_TEXT = {
    **dict.fromkeys(ZIP_STARTS, "a workbook or zip file, where text is expected"),
    b"\xd0\xcf\x11\xe0": "an old Excel workbook (.xls), or has a password. Save it as .xlsx or CSV",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
}
# UTF-32's mark begins with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def past_limit() -> str:
    return f"larger than the limit of {MAX_FILE_BYTES // 2**20} MiB"


def _stated_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    # Headers are ASCII, so unmarked UTF-16 shows in every other byte.
    if len(data) >= 4 and not any(data[1:4:2]) and all(data[0:4:2]):
        return "utf-16-le"
    if len(data) >= 4 and not any(data[0:4:2]) and all(data[1:4:2]):
        return "utf-16-be"
    return None


def _without_clutter(text: str, name: str) -> str:
    """No line is added or removed, so that messages give the file's own line numbers."""
    for start, pattern in _CLUTTER.items():
        if start in text:
            if text.count(start) > _MAX_CLUTTER:
                raise NotOursError(f"{name}: it has more than {_MAX_CLUTTER:,} terminal codes")
            text = pattern.sub("", text)
    for misread in _MISREAD_MICROSECONDS:
        text = text.replace(misread, "µs")
    return text


def _unfenced(text: str) -> str:
    """JSON that was pasted from a forum, without the post round it. Lines keep their numbers."""
    if text.count("```") != 2:
        return text
    before, block, after = text.split("```")
    start = re.match(r'(?i:json)?(?=[ \t\r]*\n\s*(?:\[\s*)?\{\s*")', block)
    # Labelled figures round it may be a log, which must not be lost.
    if not start or re.search(r"[:=] *\d", before + after):
        return text
    return "\n" * before.count("\n") + block[start.end() :]


def decode(data: bytes, name: str, notices: list[str]) -> str:
    for magic, what in _NOT_TEXT.items():
        if data.startswith(magic):
            raise NotOursError(f"{name}: this is {what}.")
    stated = _stated_encoding(data)
    for encoding in [stated] if stated else ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" in text:
            break
        if encoding == "cp1252":
            notices.append(f"{name}: not UTF-8, so read as Windows-1252. Check accented names.")
        return _without_clutter(_unfenced(text), name)
    raise NotOursError(f"{name}: this is not text that can be read. Save it in UTF-8.")


@contextmanager
def open_file(path: Path, name: str) -> Iterator[BufferedReader]:
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise NotOursError(f"{name}: {past_limit()}")
            yield file
    except OSError as error:
        raise TableError(f"{name}: {error.strerror}") from None


def read_bytes(file: BufferedReader, name: str) -> bytes:
    # A pipe has no size to check beforehand.
    data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise NotOursError(f"{name}: {past_limit()}")
    return data


def read_text(path: Path, notices: list[str]) -> str:
    with open_file(path, str(path)) as file:
        return decode(read_bytes(file, str(path)), str(path), notices)
