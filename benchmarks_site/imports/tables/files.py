"""Opens a file and yields the texts in it: its own, a workbook's sheets or a zip's members."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

from benchmarks_site.imports.tables.archive import Archive, UnpackedSize
from benchmarks_site.imports.tables.text import (
    ZIP_STARTS,
    NotImportableError,
    decode_text,
    open_file,
    read_bytes,
)

# It is called with the bytes of a large sheet that have been read, and the total.
_SheetProgress = Callable[[int, int], None]
_MAX_SKIPPED_NAMED = 20


@dataclass(frozen=True)
class FileText:
    """The text of a file, of a zip member or of a sheet."""

    name: str
    text: str
    # A zip member, or one sheet among several, is skipped if it holds nothing to import.
    is_one_of_many: bool = False


def _is_office_file(archive: Archive) -> bool:
    """Returns whether a zip is a Microsoft Office file, and rejects an OpenDocument one."""
    if archive.find("mimetype") and archive.find("content.xml"):
        raise NotImportableError(
            f"{archive.name}: this is an OpenDocument file (.ods). Save it as .xlsx or CSV."
        )
    return archive.find("[Content_Types].xml") is not None


def _open_sheets(
    archive: Archive, notices: list[str], progress: _SheetProgress
) -> Iterator[FileText]:
    # openpyxl is slow to import, and most commands never open a workbook.
    from benchmarks_site.imports.tables.workbook import read_sheets

    return (FileText(*sheet) for sheet in read_sheets(archive, notices, progress))


def _open_members(
    archive: Archive, notices: list[str], progress: _SheetProgress
) -> Iterator[FileText]:
    """Yields the texts in a zip's members, and adds a notice for each that is skipped."""
    skipped = []
    for member in sorted(archive.members, key=lambda member: member.filename):
        path = "".join(char if char.isprintable() else "?" for char in member.filename)
        *folders, file_name = path.replace("\\", "/").split("/")
        parts = [*(folder for folder in folders if folder.strip(".")), file_name]
        if not file_name or any(part.startswith((".", "__MACOSX")) for part in parts):
            continue
        name, data = "/".join([archive.name, *parts]), b"".join(archive.chunks(member))
        try:
            if not data.startswith(ZIP_STARTS):
                yield FileText(name, decode_text(data, name, notices), True)
            elif _is_office_file(inner := Archive(BytesIO(data), name, archive.unpacked)):
                sheets = _open_sheets(inner, notices, progress)
                yield from (replace(sheet, is_one_of_many=True) for sheet in sheets)
            else:
                skipped.append(f"{name}: a zip file inside another is not opened.")
        except NotImportableError as error:
            skipped.append(str(error))
    if (more := len(skipped) - _MAX_SKIPPED_NAMED) > 0:
        skipped[_MAX_SKIPPED_NAMED:] = [f"{more} more files of {archive.name}"]
    notices += [f"Passed over {text}" for text in skipped]


def open_texts(
    path: Path, name: str, notices: list[str], progress: _SheetProgress = lambda done, total: None
) -> Iterator[FileText]:
    """Yields each text in a file. Messages call the file `name`."""
    with open_file(path, name) as file:
        if not file.peek(4).startswith(ZIP_STARTS):
            yield FileText(name, decode_text(read_bytes(file, name), name, notices))
            return
        seekable = file if file.seekable() else BytesIO(read_bytes(file, name))
        archive = Archive(seekable, name, UnpackedSize())
        if _is_office_file(archive):
            yield from _open_sheets(archive, notices, progress)
        else:
            yield from _open_members(archive, notices, progress)
