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
    ExportColumn,
    ExportRow,
    ExportTable,
    Number,
    as_number,
    cell_text,
)

# The one-column article class has 39 ems of \footnotesize at 11 and 12 pt, and 40.6 at 10 pt.
_PAGE_EM = 38.5
_COLUMN_GAP_EM = 0.7
_MARK_EM = 0.9
# An optional column is dropped if text would have less room than this.
_COMFORTABLE_EM = 8.0
# Other columns are merged if text would have less room than this.
_NARROWEST_EM = 5.0
_PLUS_MINUS_EM = 1.3
# A digit is half an em wide, and there is a thin space between groups of three.
_GROUPED_DIGIT_EM = 0.56

_HEADER = r"""% From Paretoboard. \input this file, with this in the preamble:
%   \usepackage{booktabs,siunitx}
% So that underscores and accents can be searched for and copied, also:
%   \usepackage[T1]{fontenc} \usepackage{lmodern}
"""
_MARK, _CANNOT_WIN_MARK = r"$\star$", r"$\dagger$"
_SI_SETUP = r"\sisetup{separate-uncertainty,table-align-uncertainty=false,group-digits=integer}"
# The article class at 12 pt has the least room: 45 lines, less the rules, headings and keys.
_LINES_PER_FLOAT = 37
# A caption's type is larger than the table's by this factor.
_CAPTION_SCALE = 1.25
_ROW_GAP_LINES = 0.2
# Longer text would not fit on one page.
_MAX_CELL_LINES = 24
_MAX_CAPTION_LINES = 8
_MAX_NOTE_LINES = 30
# LaTeX can hold back only so many floats.
_FLOATS_PER_FLUSH = 12


@dataclass(frozen=True)
class _ColumnWidth:
    """Holds a column's width on the narrowest page, and its share of any more room if it wraps."""

    em: float
    share: float = 0

    @property
    def wraps(self) -> bool:
        return self.share > 0


def _heading_lines(column: ExportColumn) -> list[str]:
    """Returns a number column's heading in short lines, so that it is no wider than its figures."""
    unit = f"({column.unit})" if column.unit else ""
    lines = column.title.split() if width_em(column.title) > 4 else [column.title]
    return lines + (unit.replace("/", "/ ").split() if width_em(unit) > 4 else [unit] * bool(unit))


def _numbers_width_em(numbers: Sequence[Number]) -> float:
    """Returns the room that siunitx takes to align these on their decimal points."""
    formatted = [number.spell() for number in numbers]
    halves = [value.partition(".") for value, _ in formatted]
    sign_em = width_em("−") * any(value.startswith("-") for value, _ in formatted)
    whole_em = sign_em + _GROUPED_DIGIT_EM * max(len(whole.lstrip("-")) for whole, _, _ in halves)
    fraction_em = max(width_em(point + fraction) for _, point, fraction in halves)
    spread_digits = max(len((spread or "").partition(".")[0]) for _, spread in formatted)
    spread_em = _PLUS_MINUS_EM + _GROUPED_DIGIT_EM * spread_digits + fraction_em
    return whole_em + fraction_em + spread_em * bool(spread_digits)


def _unwrapped_width_em(table: ExportTable, index: int) -> float:
    """Returns a column's width if none of its cells wraps."""
    column, numbers = table.columns[index], table.numbers(index)
    cells = [row.cells[index] for row in table.rows]
    texts = [cell for cell in cells if isinstance(cell, str)]
    widest_em = max(
        map(width_em, [*texts, *(_heading_lines(column) if numbers else [column.title])])
    )
    return max(widest_em, _numbers_width_em(numbers) if numbers else 0.5)


def _allocate_widths(table: ExportTable, min_text_em: float) -> list[_ColumnWidth] | None:
    """Shares out the page, or returns None if wrapped text would get less than `min_text_em`."""
    unwrapped_ems = [_unwrapped_width_em(table, index) for index in range(len(table.columns))]
    has_marks = any(row.is_marked or row.cannot_win for row in table.rows)
    room_em = _PAGE_EM - _COLUMN_GAP_EM * (len(unwrapped_ems) - 1) - _MARK_EM * has_marks
    if sum(unwrapped_ems) <= room_em:
        return list(map(_ColumnWidth, unwrapped_ems))
    wrapping = [
        i for i, em in enumerate(unwrapped_ems) if not table.numbers(i) and em > _NARROWEST_EM
    ]
    room_em -= sum(em for index, em in enumerate(unwrapped_ems) if index not in wrapping)
    minimum_ems = {index: min(unwrapped_ems[index], min_text_em) for index in wrapping}
    if not wrapping or sum(minimum_ems.values()) > room_em:
        return None
    # The remaining room is shared by how much text each column has, which keeps the rows short.
    amounts = {
        index: 1 + fmean(min(width_em(cell_text(row.cells[index])), _PAGE_EM) for row in table.rows)
        for index in wrapping
    }
    widths, spare_em = list(map(_ColumnWidth, unwrapped_ems)), room_em - sum(minimum_ems.values())
    for index, amount in amounts.items():
        share = amount / sum(amounts.values())
        widths[index] = _ColumnWidth(minimum_ems[index] + spare_em * share, share)
    return widths


def _replace_columns(
    table: ExportTable, span: slice, columns: list[ExportColumn], cells_by_row: Sequence[list[Cell]]
) -> ExportTable:
    """Returns the table with the columns in `span` replaced."""
    rows = [
        replace(row, cells=[*row.cells[: span.start], *cells, *row.cells[span.stop :]])
        for row, cells in zip(table.rows, cells_by_row, strict=True)
    ]
    headings = [*table.columns[: span.start], *columns, *table.columns[span.stop :]]
    return replace(table, columns=headings, rows=rows)


def _merge_columns(table: ExportTable, span: slice) -> ExportTable:
    """Merges neighbouring columns into one of text, where each number follows its heading."""
    columns = table.columns[span]
    if len(columns) < 2:
        return table
    numeric = [bool(table.numbers(index)) for index in range(span.start, span.stop)]

    def in_words(column: ExportColumn, is_numeric: bool, cell: Cell) -> str:
        if cell is None:
            return f"{column.title.lower()} unknown"
        if is_numeric and cell != "":
            return f"{column.title.lower()} {cell_text(cell)} {column.unit}".strip()
        return cell_text(cell)

    first, *others = (
        c.title for c, n in zip(columns, numeric, strict=True) if not n or c is columns[0]
    )
    heading = ExportColumn(columns[0].key, ", ".join([first, *map(str.lower, others)]))
    texts: list[list[Cell]] = [
        [", ".join(filter(None, map(in_words, columns, numeric, row.cells[span])))]
        for row in table.rows
    ]
    return _replace_columns(table, span, [heading], texts)


def _drop_column(table: ExportTable, index: int) -> ExportTable:
    return _replace_columns(table, slice(index, index + 1), [], [[] for _ in table.rows])


def _number_indexes(table: ExportTable) -> list[int]:
    return [index for index in range(len(table.columns)) if table.numbers(index)]


def _narrower_tables(table: ExportTable) -> Iterator[tuple[ExportTable, float]]:
    """Yields ever narrower forms of the table, each with the least room that its text needs."""
    for index in reversed(range(len(table.columns))):
        if all(row.cells[index] == "" for row in table.rows):
            table = _drop_column(table, index)
    yield table, _COMFORTABLE_EM
    if numbers := _number_indexes(table):
        # Nothing is lost by joining the text after the figures, or that between them and the name.
        table = _merge_columns(table, slice(numbers[-1] + 1, len(table.columns)))
        yield table, _COMFORTABLE_EM
        table = _merge_columns(table, slice(1, numbers[0]))
    for index, column in reversed(list(enumerate(table.columns))):
        if column.is_optional:
            yield table, _COMFORTABLE_EM
            note = f"{column.title} is left out for lack of room. The CSV export has it."
            table = replace(_drop_column(table, index), notes=[*table.notes, note])
    yield table, _NARROWEST_EM
    # Settings, such as the batch size, come before outcomes, so they move into the text first.
    while len(table.columns) > 1:
        start = 1 if len(table.columns) > 2 else 0
        table = _merge_columns(table, slice(start, start + 2))
        yield table, _NARROWEST_EM


def _fit_to_page(table: ExportTable) -> tuple[ExportTable, list[_ColumnWidth]]:
    """Returns the fullest form of a table that fits the page, and its columns' widths."""
    if not table.rows:
        return table, []
    for narrowed, min_text_em in _narrower_tables(table):
        if widths := _allocate_widths(narrowed, min_text_em):
            return narrowed, widths
    raise ValueError("The table's only column is a number that is wider than a page.")


@dataclass
class _Float:
    """Holds the part of the table that goes in one LaTeX float, and its height in lines."""

    lines: float
    rows: list[ExportRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _split_text(text: str, room_em: float, max_lines: int) -> list[str]:
    """Splits a text into parts that each take at most so many lines."""
    if line_count(text, room_em) <= max_lines:
        return [text]
    halves = textwrap.wrap(text, len(text) * 2 // 3)
    return [piece for half in halves for piece in _split_text(half, room_em, max_lines)]


def _truncate(text: str, room_em: float, max_lines: int) -> str:
    while line_count(text, room_em) > max_lines:
        text = f"{text[: len(text) * 4 // 5]}…"
    return text


def _caption(table: ExportTable) -> str:
    return _truncate(table.caption, _PAGE_EM / _CAPTION_SCALE, _MAX_CAPTION_LINES)


def _row_lines(row: ExportRow, widths: list[_ColumnWidth]) -> float:
    counts = [
        min(line_count(cell, width.em), _MAX_CELL_LINES) + _ROW_GAP_LINES
        for cell, width in zip(row.cells, widths, strict=True)
        if width.wraps and isinstance(cell, str)
    ]
    return max(counts, default=1)


def _split_into_floats(table: ExportTable, widths: list[_ColumnWidth]) -> list[_Float]:
    """Divides the rows and the notes among floats that each fit on a page."""
    caption_lines = line_count(f"Table 10: {_caption(table)}", _PAGE_EM / _CAPTION_SCALE)
    floats = [_Float(caption_lines * _CAPTION_SCALE)]

    def float_with_room(lines: float) -> _Float:
        if floats[-1].lines + lines > _LINES_PER_FLOAT:
            floats.append(_Float(1))
        floats[-1].lines += lines
        return floats[-1]

    for row in table.rows:
        float_with_room(_row_lines(row, widths)).rows.append(row)
    for note in table.notes:
        for piece in _split_text(note, _PAGE_EM, _MAX_NOTE_LINES):
            float_with_room(line_count(piece, _PAGE_EM)).notes.append(piece)
    return floats


def _column_type(table: ExportTable, index: int, width: _ColumnWidth) -> str:
    """Returns the column's specification for the tabular environment."""
    if width.wraps:
        offset_em = width.em - width.share * _PAGE_EM
        length = rf"\dimexpr{width.share:.3f}\linewidth{offset_em:+.2f}em\relax"
        return rf">{{\raggedright\arraybackslash}}p{{{length}}}"
    formatted = [number.spell() for number in table.numbers(index)]
    if not formatted:
        return "l"
    sign = "-" * any(value.startswith("-") for value, _ in formatted)
    halves = [value.lstrip("-").partition(".") for value, _ in formatted]
    shape = f"{sign}{max(len(h[0]) for h in halves)}.{max(len(h[2]) for h in halves)}"
    if spreads := [len(spread.replace(".", "").lstrip("0")) for _, spread in formatted if spread]:
        shape += f"({max(spreads)})"
    return f"S[table-format={shape}]"


def _cell_source(cell: Cell, width: _ColumnWidth) -> str:
    """Returns a cell as LaTeX. Text is put in braces, or siunitx would read it as a number."""
    if number := as_number(cell):
        return r" \pm ".join(filter(None, number.spell()))
    if not isinstance(cell, str):
        return "{--}"
    if not width.wraps:
        return f"{{{escape(cell)}}}"
    return f"{{{escape(_truncate(cell, width.em, _MAX_CELL_LINES), width.em)}}}"


def _row_source(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _heading_cells(table: ExportTable, widths: list[_ColumnWidth]) -> list[str]:
    """Returns the heading row's cells. A heading of several lines is a small table of its own."""
    cells = []
    for index, (column, width) in enumerate(zip(table.columns, widths, strict=True)):
        lines = _heading_lines(column) if table.numbers(index) else [column.title]
        if len(lines) == 1:
            cells.append(_cell_source(lines[0], width))
        else:
            stacked = r"\\".join(map(escape, lines))
            cells.append(rf"{{\begin{{tabular}}[t]{{@{{}}c@{{}}}}{stacked}\end{{tabular}}}}")
    return cells


def _mark(row: ExportRow) -> str:
    return _MARK if row.is_marked else _CANNOT_WIN_MARK * row.cannot_win


def _tabular_start(table: ExportTable, widths: list[_ColumnWidth], has_marks: bool) -> list[str]:
    """Returns the lines that start the table in each float."""
    types = " ".join(_column_type(table, index, width) for index, width in enumerate(widths))
    return [
        _SI_SETUP,
        rf"\begin{{tabular}}{{@{{}}{'c@{~}' * has_marks}{types}@{{}}}}",
        r"\toprule",
        _row_source([""] * has_marks + _heading_cells(table, widths)),
        r"\midrule",
    ]


def _tabular_body(rows: list[ExportRow], widths: list[_ColumnWidth], has_marks: bool) -> list[str]:
    # Where cells wrap, a small gap shows where each row starts.
    gap = r" \addlinespace[2pt]" * any(width.wraps for width in widths)
    lines = [
        _row_source([_mark(row)] * has_marks + list(map(_cell_source, row.cells, widths)))
        for row in rows
    ]
    return [*(line + gap for line in lines[:-1]), lines[-1], r"\bottomrule"]


def _float_caption(table: ExportTable, is_first: bool) -> str:
    if not is_first:
        return r"\tablename~\thetable, continued\par\smallskip"
    label = re.sub(r"[^A-Za-z0-9]+", "-", table.label).strip("-")
    return rf"\caption{{{escape(_caption(table))}}}" + (rf"\label{{tab:{label}}}" if label else "")


def _mark_legend(table: ExportTable, rows: list[ExportRow]) -> list[str]:
    """Explains the marks that these rows have."""
    meanings = {_MARK: table.mark_legend, _CANNOT_WIN_MARK: table.cannot_win_legend}
    used = set(map(_mark, rows))
    key = [f"{mark}~{escape(text)}" for mark, text in meanings.items() if text and mark in used]
    return [" ".join(key) + r"\par"] if key else []


def to_latex(table: ExportTable) -> str:
    """Returns a LaTeX file that a paper can include."""
    table, widths = _fit_to_page(table)
    has_marks = any(map(_mark, table.rows))
    top = _tabular_start(table, widths, has_marks) if table.rows else []
    lines = []
    for index, part in enumerate(_split_into_floats(table, widths)):
        if index and index % _FLOATS_PER_FLUSH == 0:
            lines.append(r"\clearpage")
        lines += [r"\begin{table*}[tp]", r"\centering", _float_caption(table, index == 0)]
        lines.append(
            rf"\smallskip\footnotesize\setlength{{\tabcolsep}}{{{_COLUMN_GAP_EM / 2:g}em}}"
        )
        if part.rows:
            lines += [
                *top,
                *_tabular_body(part.rows, widths, has_marks),
                r"\end{tabular}\par\smallskip",
            ]
        elif index == 0 and not table.rows:
            lines.append(rf"{escape(table.empty_message)}\par\smallskip")
        lines += [r"\raggedright", *_mark_legend(table, part.rows)]
        lines += [rf"{escape(note)}\par" for note in part.notes]
        lines.append(r"\end{table*}")
    return _HEADER + "\n".join(lines) + "\n"
