import random
import re
import struct
import tracemalloc
import zipfile
from contextlib import suppress
from datetime import date, datetime, timedelta

import pytest
from openpyxl.utils.datetime import MAC_EPOCH
from openpyxl.xml.constants import REL_NS, SHEET_MAIN_NS

from benchmarks_site.imports.tables import archive
from benchmarks_site.imports.tables import text as decoding
from benchmarks_site.imports.tables import workbook as workbook_reader
from benchmarks_site.imports.tables.files import open_texts
from benchmarks_site.imports.tables.table import Columns, parse_table, read_table
from benchmarks_site.imports.tables.text import BadFileError
from tests.support.workbooks import members_of, replaced, with_rows, workbook, zipped

COLUMNS = Columns(["name"], ["value", "date"], {"value": {"ms": 1, "s": 1e3, "%": 0.01, "$": 1}})
HEADER = ["Name", "Value", "Date"]
STRINGS = (
    "<si><t>name</t></si>"
    '<si><r><t>val</t></r><r><t>ue</t></r><rPh sb="0" eb="1"><t>x</t></rPh></si>'
)
HEADER_XML = '<row><c t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'


@pytest.fixture
def opened(tmp_path):
    def texts(content, notices=None):
        (path := tmp_path / "upload").write_bytes(content)
        return list(open_texts(path, "book", [] if notices is None else notices))

    return texts


@pytest.fixture
def rows(opened):
    return lambda content: [
        (row.text("name"), row.number("value"), row.moment("date"))
        for text in opened(content)
        for row in parse_table(text.name, text.text, COLUMNS).rows
    ]


def test_a_stored_number_is_never_ambiguous_and_has_the_unit_that_its_cell_shows(rows):
    meanings = {
        1.083: 1.083,
        (1083, "#,##0"): 1083,
        (7.3125, "0.0"): 7.3125,
        1e-7: 1e-7,
        (0.761, "0.0%"): 0.761,
        (76.1, '0.0"%"'): 0.761,
        (1.083, '0.000" s"'): 1083,
        (7.3, r"[Blue]0.0\ \m\s;-0.0"): 7.3,
        (1.083, '_("$"* #,##0.000_)'): 1.083,
        (7300, '0.0," s"'): 7300,
        timedelta(seconds=90): 90_000,
        "7,3 ms": 7.3,
        "2.500": 2500,
    }
    found = rows(workbook(Data=[HEADER, *(["a", cell] for cell in meanings)]))
    assert [value for _, value, _ in found] == list(meanings.values())


@pytest.mark.parametrize("epoch", [None, MAC_EPOCH])
def test_a_stored_date_is_read_whatever_its_format(rows, epoch):
    cells = [(date(2026, 2, 1), "dd/mm/yy"), datetime.fromisoformat("2026-02-01 14:05:09")]
    found = rows(workbook(epoch, Data=[HEADER, *(["a", 1, cell] for cell in cells)]))
    assert [f"{moment:%F %T}" for *_, moment in found] == [
        "2026-02-01 00:00:00",
        "2026-02-01 14:05:09",
    ]


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("=1+1", "never calculated"),
        ("#DIV/0!", "spreadsheet error #DIV/0!"),
        ("#N/A", "spreadsheet error #N/A"),
        ("1,083", "could mean 1.083 or 1083"),
        ((5, "[$€-407] 0"), "'€' beside the number"),
        (date(2026, 3, 7), "'2026-03-07' is not a number"),
        (True, "'TRUE' is not a number"),
    ],
)
def test_a_bad_cell_is_named_by_its_sheet_and_true_row(rows, cell, words):
    sheet = [["Title"], [], HEADER, ['two\n"lines"', 1.5, None, "=1/0"], [], ["a", cell]]
    with pytest.raises(BadFileError, match=f"^book, sheet Data, row 6, column value: .*{words}"):
        rows(workbook(Data=sheet))


def test_cached_values_shared_strings_and_merged_cells_are_read(rows):
    content = with_rows(
        f'{HEADER_XML}<row r="9"><c r="A9" t="str"><f>X</f><v>a_x000D_\n"b"</v></c>'
        '<c r="B9"><f>Y</f><v>1.0829999999999999627</v></c></row>'
        '<x:row r="10"><x:c r="B10"><x:v>2</x:v></x:c></x:row>',
        STRINGS,
        '<mergeCells><mergeCell ref="A9:A10"/></mergeCells>',
    )
    assert rows(content) == [('a\n"b"', 1.083, None), ('a\n"b"', 2, None)]


def test_a_placeholder_for_a_formula_is_not_taken_for_zero(rows):
    row = '<row><c t="s"><v>0</v></c><c><f>1+1</f><v>0</v></c></row>'
    with pytest.raises(BadFileError, match="never calculated"):
        rows(with_rows(HEADER_XML + row, STRINGS))


def test_a_formula_that_gave_zero_or_an_empty_text_was_calculated(rows):
    row = '<row><c t="s"><v>0</v></c>{}</row>'.format
    cells = row("<c><f>1-1</f><v>0</v></c>") + row('<c t="str"><f>""</f><v/></c>')
    content = with_rows(HEADER_XML + cells, STRINGS)
    as_excel_saves = replaced(content, "xl/workbook.xml", b' fullCalcOnLoad="1"', b"")
    assert rows(as_excel_saves) == [("name", 0, None), ("name", None, None)]


def test_what_openpyxl_dislikes_in_the_looks_of_a_workbook_does_not_matter(rows):
    content = workbook(Data=[HEADER, ["a", (0.5, "0%")]])
    content = replaced(content, "xl/styles.xml", b'<family val="2"', b'<family val="34"')
    assert rows(content) == [("a", 0.5, None)]


SHEET, BOOK = "xl/worksheets/sheet1.xml", "xl/workbook.xml"
ODD_FONT = '<rPr><family val="34"/><u val="wavy"/><color rgb="red"/></rPr>'


@pytest.mark.parametrize(
    ("part", "xml"),
    [
        (SHEET, '<dataValidations><dataValidation sqref="A:A"/></dataValidations>'),
        (SHEET, '<mergeCells><mergeCell ref="C:D"/><mergeCell ref="?"/><mergeCell/></mergeCells>'),
        (SHEET, '<conditionalFormatting sqref="B:B"><cfRule type="odd"/></conditionalFormatting>'),
        (SHEET, '<sheetViews><sheetView view="odd"/></sheetViews>'),
        (SHEET, '<pageSetup orientation="odd"/>'),
        (SHEET, '<autoFilter ref="?"/>'),
        (SHEET, "<cols><col/></cols>"),
        (BOOK, '<definedNames><definedName localSheetId="odd"/></definedNames>'),
        (BOOK, '<bookViews><workbookView visibility="odd"/></bookViews>'),
        (BOOK, '<sheets><sheet name="Macros" state="veryHidden"/></sheets>'),
        ("xl/styles.xml", '<numFmts><numFmt/></numFmts><cellXfs><xf numFmtId="odd"/></cellXfs>'),
        ("xl/strings.xml", f"<si><r>{ODD_FONT}<t>x</t></r></si>"),
        ("[Content_Types].xml", '<Override odd="1"/>'),
    ],
)
def test_nothing_that_an_import_does_not_use_can_stop_it(rows, part, xml):
    row = f'<row><c t="inlineStr"><is><r>{ODD_FONT}<t>a</t></r></is></c><c s="x"><v>2</v></c></row>'
    members = members_of(with_rows(HEADER_XML + row, STRINGS))
    start, mark, last_tag = members[part].rpartition(b"</")
    members[part] = start + xml.encode() + mark + last_tag
    assert rows(zipped(members)) == [("a", 2, None)]


@pytest.mark.parametrize(
    "cell",
    [
        "<c><v>NaN</v></c>",
        "<c><v>1,5</v></c>",
        f"<c><v>{'9' * 400}</v></c>",
        '<c t="s"><v>99</v></c>',
        '<c t="s"><v>-1</v></c>',
    ],
    ids=lambda cell: cell[:24],
)
def test_a_broken_cell_is_an_error_only_where_it_is_used(rows, cell):
    header = '<row><c r="B1" t="s"><v>0</v></c><c t="s"><v>1</v></c></row>'
    row = '<row>{}<c t="str"><v>a</v></c>{}</row>'.format
    assert rows(with_rows(header + row(cell, "<c><v>2</v></c>"), STRINGS)) == [("a", 2, None)]
    with pytest.raises(BadFileError, match=r"^book, sheet Data, row 2, column value: "):
        rows(with_rows(header + row("<c/>", cell), STRINGS))


def test_strict_open_xml_is_read(opened):
    cells = '<c t="d"><v>2026-02-01T14:05:09+02:00</v></c><c t="b"><v>true</v></c><c><v>2</v></c>'
    strict = b"http://purl.oclc.org/ooxml/"
    members = {
        name: xml.replace(SHEET_MAIN_NS.encode(), strict + b"spreadsheetml/main").replace(
            REL_NS.encode(), strict + b"officeDocument/relationships"
        )
        for name, xml in members_of(with_rows(f"{HEADER_XML}<row>{cells}</row>", STRINGS)).items()
    }
    (sheet,) = opened(zipped(members))
    assert sheet.text == "name\tvalue\n2026-02-01T14:05:09+02:00\tTRUE\t2\n"


def test_a_date_in_a_built_in_japanese_format_is_read(opened):
    content = workbook(Data=[[(date(2026, 2, 1), "mm-dd-yy")]])
    (sheet,) = opened(replaced(content, "xl/styles.xml", b'numFmtId="14"', b'numFmtId="31"'))
    assert sheet.text == "2026-02-01\n"


def test_a_cell_in_the_last_row_and_column_is_read(opened):
    (sheet,) = opened(with_rows('<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'))
    assert sheet.text == "\n" * (2**20 - 1) + "\t" * (2**14 - 1) + "1\n"


def test_the_limit_on_xml_is_for_each_row_and_not_for_the_sheet(opened, monkeypatch):
    monkeypatch.setattr(workbook_reader, "_MAX_XML_NODES_HELD", 500)
    (sheet,) = opened(with_rows(ROW * 500, "<si><t>a</t></si>" * 500))
    assert sheet.text == "a\n" * 500


def test_a_table_is_read_from_every_visible_sheet_that_has_one(tmp_path):
    sheets = {name: [HEADER, [name]] for name in ("A", "Hidden", "B")}
    (path := tmp_path / "b.xlsx").write_bytes(workbook(Notes=[["Hello"]], Empty=[], **sheets))
    table = read_table(path, COLUMNS)
    assert [row.text("name") for row in table.rows] == ["A", "B"]
    assert [re.search(r"sheet (\w+)", text)[1] for text in table.notices] == ["Hidden", "Notes"]


def test_a_zip_is_a_folder(opened):
    members = {
        "./runs\\b.log": "b".encode("utf-16"),
        "runs/": "",
        "a.xlsx": workbook(Data=[["a"]]),
        "runs/.hidden": "x",
        "__MACOSX/runs/b.log": "x",
        "model.bin": b"\0\0\0\x81",
        "more.zip": zipped({"c": "c"}),
    }
    texts = opened(zipped(members), notices := [])
    assert [(text.name, text.text, text.is_one_of_many) for text in texts] == [
        ("book/runs/b.log", "b", True),
        ("book/a.xlsx, sheet Data", "a\n", True),
    ]
    assert [notice.split(":")[0] for notice in notices] == [
        "Passed over book/model.bin",
        "Passed over book/more.zip",
    ]


def understated(content):
    at = content.index(b"PK\x01\x02") + 24
    return content[:at] + struct.pack("<I", 10) + content[at + 4 :]


LIMIT = 2**20
ROW = '<row><c t="s"><v>0</v></c></row>'
REFUSED = {
    "OpenDocument": lambda: zipped({"mimetype": "", "content.xml": ""}),
    "every visible sheet is empty": lambda: workbook(Data=[]),
    "not compressed with Deflate": lambda: zipped({"a": "a"}, zipfile.ZIP_BZIP2),
    "unpacked, it is larger than": lambda: zipped({"a": "a" * 8 * LIMIT}),
    "damaged.*CRC": lambda: understated(zipped({"a": "a" * 8 * LIMIT})),
    "as text, it is larger than": lambda: with_rows(ROW * 9999, f"<si><t>{'a' * 30000}</t></si>"),
    "limit of 50 files": lambda: zipped(dict.fromkeys(map(str, range(51)), "")),
    "nested too deeply": lambda: with_rows("<a>" * 9999),
    "row 9999999999 is out of order": lambda: with_rows(
        '<row r="9999999999"><c><v>1</v></c></row>'
    ),
    "row 1 is out of order": lambda: with_rows(
        ROW * 2 + '<row r="1"><c><v>1</v></c></row>', STRINGS
    ),
    "too many elements": lambda: with_rows(f"<row>{'<c/>' * 99_999}</row>"),
    "too many kinds of element": lambda: with_rows("".join(f"<a{n}/>" for n in range(4999))),
    "namespace is too long": lambda: with_rows(f'<a xmlns="{"a" * 999}"/>'),
    "it lacks 'xl/worksheets/lost.xml'": lambda: replaced(
        workbook(Data=[["a"]]), "xl/_rels/workbook.xml.rels", b"sheet1.xml", b"lost.xml"
    ),
    "not an ordinary xlsx workbook": lambda: replaced(
        workbook(Data=[["a"]]), "_rels/.rels", b"workbook.xml", b"workbook.bin"
    ),
    "declares a document type": lambda: zipped(
        {"[Content_Types].xml": "", "_rels/.rels": '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>'}
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_cannot_be_opened_is_refused_by_name_and_in_little_memory(opened, monkeypatch, words):
    content = REFUSED[words]()
    opened(workbook(Data=[["So that importing the reader is not counted"]]))
    monkeypatch.setattr(decoding, "MAX_FILE_BYTES", LIMIT)
    monkeypatch.setattr(archive, "MAX_MEMBERS", 50)
    monkeypatch.setattr(workbook_reader, "_MAX_XML_NODES_HELD", 9999)
    tracemalloc.start()
    try:
        with pytest.raises(BadFileError, match=f"^book: .*{words}"):
            opened(content)
        assert tracemalloc.get_traced_memory()[1] < 4 * LIMIT
    finally:
        tracemalloc.stop()


def test_no_cut_or_garbled_workbook_ends_in_a_traceback(rows, request):
    draw = random.Random(7)
    merged = '<mergeCells><mergeCell ref="A2:A3"/></mergeCells>'
    books = [
        workbook(Data=[HEADER, ["a", (0.5, "0.0%"), date(2026, 1, 2)], ["b", timedelta(1)]]),
        with_rows(HEADER_XML + ROW * 2, STRINGS, merged),
    ]
    rubbish = [b"", b"-1", b"0", b"1e999", b"nan", b"9" * 30, b"ZZZZ1", b"A:A", b"e", b"s", b"\xff"]
    read = 0
    for _ in range(3 * request.config.getoption("--garblings")):
        members = members_of(draw.choice(books))
        name = draw.choice([n for n in members if re.search("sheet|rels|book|st[ry]", n)])
        pieces = re.split(rb'(?<=[">])([^"<>]+)(?=["<])', members[name])
        pieces[draw.randrange(len(pieces))] = draw.choice(rubbish)
        content = zipped(members | {name: b"".join(pieces)})
        at = draw.randrange(len(content))
        flipped = content[:at] + draw.randbytes(2) + content[at + 2 :]
        with suppress(BadFileError):
            read += bool(rows(draw.choice([content, content, flipped, content[:at]])))
    assert read
