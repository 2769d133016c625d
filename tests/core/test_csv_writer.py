import csv
import io
from datetime import UTC, timedelta, timezone

from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks_site.core.csv_writer import csv_chunks

KINDS = [
    st.floats(),
    st.floats(1e-6, 1e3),
    st.sampled_from([1, 1.0, 0, 0.0, -0.0, 1e16, 10**30]),
    st.text('aTZ,"\r\n é', max_size=4).map("x{}".format),
    st.dates(),
    st.datetimes(timezones=st.just(UTC)),
    st.datetimes(timezones=st.sampled_from([None, UTC, timezone(timedelta(hours=2))])),
]
COLUMNS = st.one_of(
    st.lists(cells, min_size=3, max_size=3) for kind in KINDS for cells in (kind, kind | st.none())
)


@settings(max_examples=60)
@given(st.lists(COLUMNS, min_size=1, max_size=3))
def test_the_text_is_that_of_pythons_own_writer(columns):
    header, rows = "abc"[: len(columns)], list(zip(*columns, strict=True))
    csv.writer(expected := io.StringIO()).writerows([header, *rows])
    assert "".join(csv_chunks(header, rows)) == expected.getvalue()


def test_lists_and_truths_are_spelt_out():
    rows = [[["=a", "b,c"], True, 1], [[], False, True]]
    assert "".join(csv_chunks("abc", rows)) == 'a,b,c\r\n"\'=a | b,c",true,1\r\n,false,true\r\n'


def test_no_other_separator_can_split_a_cell():
    assert "".join(csv_chunks("ab", [["x=1;=2", "y\t=3"]])) == 'a,b\r\n"x=1;=2","y\t=3"\r\n'


def test_a_cell_that_holds_the_writers_line_terminator_is_kept_whole():
    assert "".join(csv_chunks("a", [["x;\t\r\n"], [None]])) == 'a\r\n"x;\t\r\n"\r\n""\r\n'
