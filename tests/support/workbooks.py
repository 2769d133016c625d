"""Builds workbooks and zips for tests, as openpyxl writes them or with some parts changed."""

import io
import zipfile

import openpyxl
from openpyxl.xml.constants import (
    ARC_CONTENT_TYPES,
    ARC_WORKBOOK_RELS,
    REL_NS,
    SHARED_STRINGS,
    SHEET_MAIN_NS,
)


def workbook(epoch=None, **sheets):
    """Returns a workbook in which each sheet is given as a list of rows.

    A cell is a value, or a value and its number format.
    """
    book = openpyxl.Workbook()
    book.remove(book.active)
    book.epoch = epoch or book.epoch
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "Hidden" else "visible"
        for number, row in enumerate(rows, 1):
            for column, given in enumerate(row, 1):
                value, code = given if isinstance(given, tuple) else (given, None)
                cell = sheet.cell(number, column, value)
                cell.number_format = code or cell.number_format
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(saved := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return saved.getvalue()


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def with_rows(rows_xml, strings_xml="", after=""):
    """Returns a workbook whose one sheet is this XML. Like Excel's, it has shared strings."""
    members = members_of(workbook(Data=[]))
    members["xl/worksheets/sheet1.xml"] = (
        f'<worksheet xmlns="{SHEET_MAIN_NS}" xmlns:x="{SHEET_MAIN_NS}">'
        f'<dimension ref="A1:XFD1048576"/><sheetData>{rows_xml}</sheetData>{after}</worksheet>'
    )
    members["xl/strings.xml"] = f'<sst xmlns="{SHEET_MAIN_NS}">{strings_xml}</sst>'
    entry = f'<Override PartName="/xl/strings.xml" ContentType="{SHARED_STRINGS}"/>'.encode()
    content = replaced(zipped(members), ARC_CONTENT_TYPES, b"</Types>", entry + b"</Types>")
    link = f'<Relationship Id="s" Type="{REL_NS}/sharedStrings" Target="strings.xml"/>'.encode()
    return replaced(content, ARC_WORKBOOK_RELS, b"</Relationships>", link + b"</Relationships>")


def replaced(content, part, old, new):
    """Returns the workbook with some bytes of one part replaced."""
    members = members_of(content)
    assert old in members[part]
    return zipped(members | {part: members[part].replace(old, new)})
