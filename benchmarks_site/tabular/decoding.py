"""From a file's bytes to its text."""

import codecs
import re
from pathlib import Path

from benchmarks_site.tabular.errors import NotOursError, TableError

MAX_FILE_BYTES = 128 * 2**20

# A terminal's colour codes, Markdown's code fences, and the Ctrl-Z that ends some Windows files.
_CLUTTER = re.compile(r"\x1b\[[0-9;]*[mK]|^```\w*(?=\r?$)|\x1a\Z", re.MULTILINE)
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or zip file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "compressed",
}
# UTF-32's mark begins with UTF-16's, so it goes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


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


def read_text(path: Path, notices: list[str]) -> str:
    try:
        with path.open("rb") as file:
            too_big = path.stat().st_size > MAX_FILE_BYTES
            data = b"" if too_big else file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}") from None
    if too_big or len(data) > MAX_FILE_BYTES:
        raise NotOursError(f"{path}: larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    for magic, what in _NOT_TEXT.items():
        if data.startswith(magic):
            raise NotOursError(f"{path}: this is {what}. Save it as CSV.")

    stated = _stated_encoding(data)
    for encoding in [stated] if stated else ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" in text:
            break
        if encoding == "cp1252":
            notices.append(f"{path}: not UTF-8, so read as Windows-1252. Check accented names.")
        return _CLUTTER.sub("", text)
    raise NotOursError(f"{path}: this is not text that can be read. Save it as CSV in UTF-8.")
