"""Opens a file and yields the texts in it: its own, a workbook's sheets or a zip's members."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

from benchmarks_site.imports.tables.archive import Archive, Expansion
from benchmarks_site.imports.tables.text import (
    ZIP_STARTS,
    NotOursError,
    decode,
    open_file,
    read_bytes,
)

# It is told how many of a large sheet's bytes have been read, and how many there are.
SheetProgress = Callable[[int, int], None]
_MAX_PASSED_OVER_NAMED = 20


@dataclass(frozen=True)
class Text:
    name: str
    text: str
    # A member of a zip, or one sheet among several: it need not hold anything to import.
    is_one_of_many: bool = False


def _is_document(archive: Archive) -> bool:
    if archive.find("mimetype") and archive.find("content.xml"):
        raise NotOursError(
            f"{archive.name}: this is an OpenDocument file (.ods). Save it as .xlsx or CSV."
        )
    return archive.find("[Content_Types].xml") is not None


def _sheets(archive: Archive, notices: list[str], progress: SheetProgress) -> Iterator[Text]:
    # openpyxl is slow to import, and most commands never open a workbook.
    from benchmarks_site.imports.tables.workbook import read_sheets

    return (Text(*sheet) for sheet in read_sheets(archive, notices, progress))


def _members(archive: Archive, notices: list[str], progress: SheetProgress) -> Iterator[Text]:
    passed_over = []
    for member in sorted(archive.members, key=lambda member: member.filename):
        path = "".join(char if char.isprintable() else "?" for char in member.filename)
        *folders, last = path.replace("\\", "/").split("/")
        parts = [*(folder for folder in folders if folder.strip(".")), last]
        if not last or any(part.startswith((".", "__MACOSX")) for part in parts):
            continue
        name, data = "/".join([archive.name, *parts]), b"".join(archive.chunks(member))
        try:
            if not data.startswith(ZIP_STARTS):
                yield Text(name, decode(data, name, notices), True)
            elif _is_document(inner := Archive(BytesIO(data), name, archive.expansion)):
                sheets = _sheets(inner, notices, progress)
                yield from (replace(sheet, is_one_of_many=True) for sheet in sheets)
            else:
                passed_over.append(f"{name}: a zip file inside another is not opened.")
        except NotOursError as error:
            passed_over.append(str(error))
    if (more := len(passed_over) - _MAX_PASSED_OVER_NAMED) > 0:
        passed_over[_MAX_PASSED_OVER_NAMED:] = [f"{more} more files of {archive.name}"]
    notices += [f"Passed over {text}" for text in passed_over]


def open_texts(
    path: Path, name: str, notices: list[str], progress: SheetProgress = lambda done, total: None
) -> Iterator[Text]:
    """Yields each text in a file. Messages call the file `name`."""
    with open_file(path, name) as file:
        if not file.peek(4).startswith(ZIP_STARTS):
            yield Text(name, decode(read_bytes(file, name), name, notices))
            return
        seekable = file if file.seekable() else BytesIO(read_bytes(file, name))
        archive = Archive(seekable, name, Expansion())
        yield from (_sheets if _is_document(archive) else _members)(archive, notices, progress)
