"""Writes a table as LaTeX floats, with columns and widths that fit a page without scaling.

The paper's class is unknown, so this plans for the narrowest usual one. Widths are in ems of the
table's type, and are estimated from Computer Modern, which is wider than Times. A long table
becomes several floats, because longtable fails in a two-column paper.
"""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from benchmarks_site.charts.exports.latex_text import escape, line_count, width_em
from benchmarks_site.charts.exports.table import (
    Cell,
    Column,
    Number,
    Row,
    Table,
    as_number,
    cell_text,
)

# The one-column article class has 39 ems of \footnotesize at 11 and 12 pt, and 40.6 at 10 pt.
PAGE_EM = 38.5
COLUMN_GAP_EM = 0.7
_MARK_EM = 0.9
# An optional column goes if text would have less room than this.
_COMFORTABLE_EM = 8.0
# Any other column goes if text would have less room than this.
_NARROWEST_EM = 5.0
_PLUS_MINUS_EM = 1.3
# A digit is half an em wide, and there is a thin space between groups of three.
_GROUPED_DIGIT_EM = 0.56


@dataclass(frozen=True)
class ColumnWidth:
    """A column's width on the narrowest page. One that wraps gets a share of any further room."""

    em: float
    share: float = 0

    @property
    def wraps(self) -> bool:
        return self.share > 0


def heading_lines(column: Column) -> list[str]:
    """Returns a number column's heading in short lines, so that it is no wider than its figures."""
    unit = f"({column.unit})" if column.unit else ""
    lines = column.title.split() if width_em(column.title) > 4 else [column.title]
    return lines + (unit.replace("/", "/ ").split() if width_em(unit) > 4 else [unit] * bool(unit))


def _numbers_em(numbers: Sequence[Number]) -> float:
    """Returns the room that siunitx takes to align these on their decimal points."""
    spelt = [number.spell() for number in numbers]
    halves = [value.partition(".") for value, _ in spelt]
    sign_em = width_em("−") * any(value.startswith("-") for value, _ in spelt)
    whole_em = sign_em + _GROUPED_DIGIT_EM * max(len(whole.lstrip("-")) for whole, _, _ in halves)
    fraction_em = max(width_em(point + fraction) for _, point, fraction in halves)
    spread_digits = max(len((spread or "").partition(".")[0]) for _, spread in spelt)
    spread_em = _PLUS_MINUS_EM + _GROUPED_DIGIT_EM * spread_digits + fraction_em
    return whole_em + fraction_em + spread_em * bool(spread_digits)


def _natural_em(table: Table, index: int) -> float:
    """Returns a column's width if none of its cells wraps."""
    column, numbers = table.columns[index], table.numbers(index)
    cells = [row.cells[index] for row in table.rows]
    texts = [cell for cell in cells if isinstance(cell, str)]
    widest_em = max(
        map(width_em, [*texts, *(heading_lines(column) if numbers else [column.title])])
    )
    return max(widest_em, _numbers_em(numbers) if numbers else 0.5)


def _widths(table: Table, least_text_em: float) -> list[ColumnWidth] | None:
    """Shares out the page, or returns None if wrapped text would get less than `least_text_em`."""
    natural = [_natural_em(table, index) for index in range(len(table.columns))]
    has_marks = any(row.is_marked or row.is_out_of_race for row in table.rows)
    room_em = PAGE_EM - COLUMN_GAP_EM * (len(natural) - 1) - _MARK_EM * has_marks
    if sum(natural) <= room_em:
        return list(map(ColumnWidth, natural))
    wrapping = [i for i, em in enumerate(natural) if not table.numbers(i) and em > _NARROWEST_EM]
    room_em -= sum(em for index, em in enumerate(natural) if index not in wrapping)
    least = {index: min(natural[index], least_text_em) for index in wrapping}
    if not wrapping or sum(least.values()) > room_em:
        return None
    # The rest goes by how much text each column has, which keeps the rows short.
    amounts = {
        index: 1 + fmean(min(width_em(cell_text(row.cells[index])), PAGE_EM) for row in table.rows)
        for index in wrapping
    }
    widths, spare_em = list(map(ColumnWidth, natural)), room_em - sum(least.values())
    for index, amount in amounts.items():
        share = amount / sum(amounts.values())
        widths[index] = ColumnWidth(least[index] + spare_em * share, share)
    return widths


def _with_columns(
    table: Table, span: slice, columns: list[Column], cells_by_row: Sequence[list[Cell]]
) -> Table:
    """Returns the table with the columns in `span` replaced."""
    rows = [
        replace(row, cells=[*row.cells[: span.start], *cells, *row.cells[span.stop :]])
        for row, cells in zip(table.rows, cells_by_row, strict=True)
    ]
    headings = [*table.columns[: span.start], *columns, *table.columns[span.stop :]]
    return replace(table, columns=headings, rows=rows)


def _joined(table: Table, span: slice) -> Table:
    """Makes neighbouring columns one column of text. A figure takes its heading with it."""
    columns = table.columns[span]
    if len(columns) < 2:
        return table
    numeric = [bool(table.numbers(index)) for index in range(span.start, span.stop)]

    def in_words(column: Column, is_numeric: bool, cell: Cell) -> str:
        if cell is None:
            return f"{column.title.lower()} unknown"
        if is_numeric and cell != "":
            return f"{column.title.lower()} {cell_text(cell)} {column.unit}".strip()
        return cell_text(cell)

    first, *others = (
        c.title for c, n in zip(columns, numeric, strict=True) if not n or c is columns[0]
    )
    heading = Column(columns[0].key, ", ".join([first, *map(str.lower, others)]))
    texts: list[list[Cell]] = [
        [", ".join(filter(None, map(in_words, columns, numeric, row.cells[span])))]
        for row in table.rows
    ]
    return _with_columns(table, span, [heading], texts)


def _without(table: Table, index: int) -> Table:
    return _with_columns(table, slice(index, index + 1), [], [[] for _ in table.rows])


def _number_indexes(table: Table) -> list[int]:
    return [index for index in range(len(table.columns)) if table.numbers(index)]


def _narrowings(table: Table) -> Iterator[tuple[Table, float]]:
    """Yields ever narrower tables, each with the least room for text at which it will do."""
    for index in reversed(range(len(table.columns))):
        if all(row.cells[index] == "" for row in table.rows):
            table = _without(table, index)
    yield table, _COMFORTABLE_EM
    if numbers := _number_indexes(table):
        # Nothing is lost by joining the text after the figures, or that between them and the name.
        table = _joined(table, slice(numbers[-1] + 1, len(table.columns)))
        yield table, _COMFORTABLE_EM
        table = _joined(table, slice(1, numbers[0]))
    for index, column in reversed(list(enumerate(table.columns))):
        if column.is_optional:
            yield table, _COMFORTABLE_EM
            note = f"{column.title} is left out for lack of room. The CSV export has it."
            table = replace(_without(table, index), notes=[*table.notes, note])
    yield table, _NARROWEST_EM
    # Settings, such as the batch size, come before outcomes, so they move into the text first.
    while len(table.columns) > 1:
        start = 1 if len(table.columns) > 2 else 0
        table = _joined(table, slice(start, start + 2))
        yield table, _NARROWEST_EM


def fit_to_page(table: Table) -> tuple[Table, list[ColumnWidth]]:
    """Returns the fullest form of a table that fits the page, and its columns' widths."""
    if not table.rows:
        return table, []
    for narrowed, least_text_em in _narrowings(table):
        if widths := _widths(narrowed, least_text_em):
            return narrowed, widths
    raise ValueError("The table's only column is a number that is wider than a page.")


_HEADER = r"""% From Paretoboard. \input this file, with this in the preamble:
%   \usepackage{booktabs,siunitx}
% So that underscores and accents can be searched for and copied, also:
%   \usepackage[T1]{fontenc} \usepackage{lmodern}
"""
_MARK, _OUT_OF_RACE_MARK = r"$\star$", r"$\dagger$"
_SI_SETUP = r"\sisetup{separate-uncertainty,table-align-uncertainty=false,group-digits=integer}"
# The article class at 12 pt has the least room: 45 lines, less the rules, headings and keys.
_LINES_PER_FLOAT = 37
# A caption's type is larger than the table's by this factor.
_CAPTION_SCALE = 1.25
_ROW_GAP_LINES = 0.2
# Longer text would not fit on one page.
_MOST_CELL_LINES = 24
_MOST_CAPTION_LINES = 8
_MOST_NOTE_LINES = 30
# LaTeX can hold back only so many floats.
_FLOATS_PER_FLUSH = 12


@dataclass
class _Float:
    lines: float
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _pieces(text: str, room_em: float, most_lines: int) -> list[str]:
    """Splits a text into parts that each take at most so many lines."""
    if line_count(text, room_em) <= most_lines:
        return [text]
    halves = textwrap.wrap(text, len(text) * 2 // 3)
    return [piece for half in halves for piece in _pieces(half, room_em, most_lines)]


def _shortened(text: str, room_em: float, most_lines: int) -> str:
    while line_count(text, room_em) > most_lines:
        text = f"{text[: len(text) * 4 // 5]}…"
    return text


def _caption(table: Table) -> str:
    return _shortened(table.caption, PAGE_EM / _CAPTION_SCALE, _MOST_CAPTION_LINES)


def _row_lines(row: Row, widths: list[ColumnWidth]) -> float:
    counts = [
        min(line_count(cell, width.em), _MOST_CELL_LINES) + _ROW_GAP_LINES
        for cell, width in zip(row.cells, widths, strict=True)
        if width.wraps and isinstance(cell, str)
    ]
    return max(counts, default=1)


def _split(table: Table, widths: list[ColumnWidth]) -> list[_Float]:
    caption_lines = line_count(f"Table 10: {_caption(table)}", PAGE_EM / _CAPTION_SCALE)
    floats = [_Float(caption_lines * _CAPTION_SCALE)]

    def with_room(lines: float) -> _Float:
        if floats[-1].lines + lines > _LINES_PER_FLOAT:
            floats.append(_Float(1))
        floats[-1].lines += lines
        return floats[-1]

    for row in table.rows:
        with_room(_row_lines(row, widths)).rows.append(row)
    for note in table.notes:
        for piece in _pieces(note, PAGE_EM, _MOST_NOTE_LINES):
            with_room(line_count(piece, PAGE_EM)).notes.append(piece)
    return floats


def _column_type(table: Table, index: int, width: ColumnWidth) -> str:
    if width.wraps:
        offset_em = width.em - width.share * PAGE_EM
        length = rf"\dimexpr{width.share:.3f}\linewidth{offset_em:+.2f}em\relax"
        return rf">{{\raggedright\arraybackslash}}p{{{length}}}"
    spelt = [number.spell() for number in table.numbers(index)]
    if not spelt:
        return "l"
    sign = "-" * any(value.startswith("-") for value, _ in spelt)
    halves = [value.lstrip("-").partition(".") for value, _ in spelt]
    shape = f"{sign}{max(len(h[0]) for h in halves)}.{max(len(h[2]) for h in halves)}"
    if spreads := [len(spread.replace(".", "").lstrip("0")) for _, spread in spelt if spread]:
        shape += f"({max(spreads)})"
    return f"S[table-format={shape}]"


def _cell(cell: Cell, width: ColumnWidth) -> str:
    """Braces keep siunitx from reading text as a number."""
    if number := as_number(cell):
        return r" \pm ".join(filter(None, number.spell()))
    if not isinstance(cell, str):
        return "{--}"
    if not width.wraps:
        return f"{{{escape(cell)}}}"
    return f"{{{escape(_shortened(cell, width.em, _MOST_CELL_LINES), width.em)}}}"


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _headings(table: Table, widths: list[ColumnWidth]) -> list[str]:
    """Returns one row's cells. A number column's heading is a small table of its own lines."""
    cells = []
    for index, (column, width) in enumerate(zip(table.columns, widths, strict=True)):
        lines = heading_lines(column) if table.numbers(index) else [column.title]
        if len(lines) == 1:
            cells.append(_cell(lines[0], width))
        else:
            stacked = r"\\".join(map(escape, lines))
            cells.append(rf"{{\begin{{tabular}}[t]{{@{{}}c@{{}}}}{stacked}\end{{tabular}}}}")
    return cells


def _mark(row: Row) -> str:
    return _MARK if row.is_marked else _OUT_OF_RACE_MARK * row.is_out_of_race


def _top(table: Table, widths: list[ColumnWidth], has_marks: bool) -> list[str]:
    """Returns the lines that start the table in each float."""
    types = " ".join(_column_type(table, index, width) for index, width in enumerate(widths))
    return [
        _SI_SETUP,
        rf"\begin{{tabular}}{{@{{}}{'c@{~}' * has_marks}{types}@{{}}}}",
        r"\toprule",
        _line([""] * has_marks + _headings(table, widths)),
        r"\midrule",
    ]


def _body(rows: list[Row], widths: list[ColumnWidth], has_marks: bool) -> list[str]:
    # Where cells wrap, a small gap shows where each row starts.
    gap = r" \addlinespace[2pt]" * any(width.wraps for width in widths)
    lines = [_line([_mark(row)] * has_marks + list(map(_cell, row.cells, widths))) for row in rows]
    return [*(line + gap for line in lines[:-1]), lines[-1], r"\bottomrule"]


def _heading(table: Table, is_first: bool) -> str:
    if not is_first:
        return r"\tablename~\thetable, continued\par\smallskip"
    label = re.sub(r"[^A-Za-z0-9]+", "-", table.label).strip("-")
    return rf"\caption{{{escape(_caption(table))}}}" + (rf"\label{{tab:{label}}}" if label else "")


def _key(table: Table, rows: list[Row]) -> list[str]:
    """Explains the marks that these rows have."""
    meanings = {_MARK: table.mark_means, _OUT_OF_RACE_MARK: table.out_of_race_means}
    used = set(map(_mark, rows))
    key = [f"{mark}~{escape(text)}" for mark, text in meanings.items() if text and mark in used]
    return [" ".join(key) + r"\par"] if key else []


def to_latex(table: Table) -> str:
    table, widths = fit_to_page(table)
    has_marks = any(map(_mark, table.rows))
    top = _top(table, widths, has_marks) if table.rows else []
    lines = []
    for index, part in enumerate(_split(table, widths)):
        if index and index % _FLOATS_PER_FLUSH == 0:
            lines.append(r"\clearpage")
        lines += [r"\begin{table*}[tp]", r"\centering", _heading(table, index == 0)]
        lines.append(rf"\smallskip\footnotesize\setlength{{\tabcolsep}}{{{COLUMN_GAP_EM / 2:g}em}}")
        if part.rows:
            lines += [*top, *_body(part.rows, widths, has_marks), r"\end{tabular}\par\smallskip"]
        elif index == 0 and not table.rows:
            lines.append(rf"{escape(table.if_empty)}\par\smallskip")
        lines += [r"\raggedright", *_key(table, part.rows)]
        lines += [rf"{escape(note)}\par" for note in part.notes]
        lines.append(r"\end{table*}")
    return _HEADER + "\n".join(lines) + "\n"
