import csv
import io
from contextlib import suppress
from datetime import date

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from benchmarks_site.core.csv_writer import csv_chunks, unguard_formula
from benchmarks_site.core.encodings import UNICODE_ENCODINGS, WINDOWS_1252, decode_bytes
from benchmarks_site.imports.tables import text as decoding
from benchmarks_site.imports.tables.cells import parse_datetime, parse_number
from benchmarks_site.imports.tables.table import Columns, read_table
from benchmarks_site.imports.tables.text import BadFileError

UNITS = {"ms": 1, "s": 1000, "µs": 0.001, "$": 1}
COLUMNS = Columns(["name", "time_ms"], ["date"], {"time_ms": UNITS}, aliases={"time": "time_ms"})
CLEAN = "name,time_ms\nCafé,7.3\nT4,1083\n"


def read(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(row.text("name"), row.number("time_ms")) for row in read_table(path, COLUMNS).rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32", "cp1252")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        f"```csv\n{CLEAN}```\n".replace("T4", "\x1b[32mT4\x1b[0m"),
        CLEAN.replace("\n", "\r\r\n"),
        "\x1b]0;title\x07\x1b[?25l" + CLEAN.replace("T4", "\x1b[38:5:2mT4\x1b(B\x1b[m"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("T4", "←[1;32mT4←[0m"),
        "name\ttime_ms\nCafé\t7.3\nT4\t$1,083\n",
        "| name | time_ms |\n|:--|--:|\n| Café | 7.3 |\n| T4 | 1083 |\n",
        "name,Time (s)\nCafé,0.0073\nT4,1083 ms\n",
        "name,time_s\nCafé,0.0073\nT4,1.083\n",
        "name,time\nCafé,7.3 ms\nT4,1.083 s\n",
        "name,time_s,time_ms\nCafé,1,7.3\nT4,1,1083\n",
        "sep=;\nname;time_ms\nCafé;7,3\nT4;1.083\n",
        "Lab results,\n\n Name , Time (ms)\n\nCafé, 7.3 ms\n,\nT4,1.083 s\n",
        'time_ms,name\n7.3,Café\ntime_ms,name\n"$1,083",T4\n# the end\n',
        "time_ms,name\n7.3,Café\n1083,T4\n1090.3,Total\n",
        "row,name,time_ms\n1,Café,7.3\n2,T4,1083\n3,Total,1090.3\n",
    ],
)
def test_files_as_people_save_them_read_the_same(tmp_path, content):
    assert read(tmp_path, content) == [("Café", 7.3), ("T4", 1083)]


@pytest.mark.parametrize("label", ["Total", "AVERAGE:", "Grand total"])
def test_a_summary_row_is_passed_over_with_a_notice_but_a_namesake_is_not(tmp_path, label):
    path = tmp_path / "table.csv"
    path.write_text(f"name,time_ms,date\na,1,\n{label},2,2026-03-21\n{label},3,\n")
    table = read_table(path, COLUMNS)
    assert [row.number("time_ms") for row in table.rows] == [1, 2]
    assert table.notices == [
        f"{path}, line 4: passed over the row {label!r}, as a summary of others"
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("name,time_ms\n", "no rows under the header"),
        ("name,speed\na,1\n", "no header row with the columns: time_ms"),
        ("name,time_ms,Time ms\na,1,2\n", "line 1: there are two columns named time_ms"),
        ("name,time_ms\na,1\nb,7,3\n", "line 3: 3 cells under 2 columns"),
        ("name,time_ms\n,1\n", "line 2, column name: this cell is empty"),
        ('name,time_ms\n"a\nb",1\nc,NaN\n', "line 4, column time_ms: 'NaN' is not a number"),
        ("name,time_ms\na,7 €\n", "'€' beside the number"),
        ("name,Time (min)\na,7\n", "line 1, column time_ms: it is in 'min', but takes only ms"),
        ("name,time\na,7\n", "line 2, column time_ms: '7' has no unit"),
        ("name,time_ms\na,1.2.3\n", "not a number"),
        ("name;time_ms\na;1,083\n", "could mean 1.083 or 1083"),
        ('name,time_ms\n"a,1\nb,2\n', "line 2: a quoted cell is broken"),
        (b"PK\x03\x04", "damaged or cut short"),
        (b"\xd0\xcf\x11\xe0", r"old Excel workbook \(.xls\)"),
        ("name,time_ms\n#REF!,1\n", "line 2, column name: .* spreadsheet error #REF!"),
        ("name,time_ms,date\na,7.31,\nb,7.3", "line 3: the file is cut short"),
        ("name\ttime_ms\na\t1,083\n", "could mean 1.083 or 1083"),
        (b"\x08\x00\x00\x12\x81", "not text"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "not text"),
        (CLEAN.encode("utf-16-le"), "Save it in UTF-8"),
        ("name,time_ms\na,7 µs\n".encode().decode("cp437"), "'┬╡s' beside the number"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_cause(tmp_path, content, message):
    with pytest.raises(BadFileError, match=message):
        read(tmp_path, content)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
@example("Intel® Core™ i7")
@example("# coding: cp1252\nCafé")
@example("\x1b[32m7 µs\x1b[0m\n" * 200)
@example("┌──┬──┐\n│模型│延迟│")
@example("a,1\n" * 5000 + "é")
def test_valid_unicode_is_never_misread(text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert str(decode_bytes(text.encode(encoding), [*UNICODE_ENCODINGS, WINDOWS_1252])) == text


@pytest.mark.parametrize("text", ["é", "12 µs", "a,1\n" * 5000 + "Core™"], ids=len)
def test_windows_1252_is_read_with_a_notice(text):
    assert decoding.decode_text(text.encode("cp1252"), "log", notices := []) == text
    assert len(notices) == 1


@pytest.mark.parametrize(
    "data", [b"\xef\xbb\xbfmodel,caf\xe9", "模型".encode("utf-16")[:-1]], ids=["UTF-8", "UTF-16"]
)
def test_damaged_unicode_is_not_taken_for_windows_1252(data):
    with pytest.raises(BadFileError, match="not text that can be read"):
        decoding.decode_text(data, "log", [])


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_FILE_BYTES", 10)
    with pytest.raises(BadFileError, match="larger than the limit"):
        read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-21",
        "2024/03/21",
        "21 March 2024",
        "Mar 21, 2024",
        "21/03/2024",
        "3/21/2024",
        "21.03.2024",
    ],
)
def test_a_date_may_be_spelled_in_any_unambiguous_way(text):
    assert parse_datetime(text).date() == date(2024, 3, 21)


@pytest.mark.parametrize(
    "text", ["01/02/2024", "March 2024", "2024", "soon", "2024-13-45", "45372"]
)
def test_a_date_is_never_guessed(text):
    with pytest.raises(ValueError, match="Write it like"):
        parse_datetime(text)


@pytest.mark.parametrize(("proof", "month"), [("21/03/2024", 2), ("03/21/2024", 1)])
def test_another_date_in_the_file_can_settle_the_order(tmp_path, proof, month):
    (path := tmp_path / "t.csv").write_text(f"name,time_ms,date\na,1,01/02/2024\nb,1,{proof}\n")
    assert read_table(path, COLUMNS).rows[0].moment("date").month == month


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_every_number_that_we_write_reads_back_exactly(value):
    assert parse_number(repr(value), ".", {}) == value


@given(st.text("0123456789.,-+eE $ms/:٣²", max_size=12))
def test_garbled_cells_give_a_value_or_a_value_error(text):
    with suppress(ValueError):
        assert isinstance(parse_number(text, None, UNITS), float)
    with suppress(ValueError):
        assert parse_datetime(text).tzinfo is not None


@given(st.text("=+-@'\t\r\n a,\"", max_size=6))
def test_no_cell_starts_a_formula_and_the_text_can_be_had_back(text):
    _, (cell, number) = csv.reader(io.StringIO("".join(csv_chunks("ab", [[text, -1]])), newline=""))
    assert not cell.lstrip().startswith(tuple("=+-@"))
    assert (unguard_formula(cell), number) == (text, "-1")
