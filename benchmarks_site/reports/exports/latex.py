"""Writes a table as LaTeX floats.

A long table becomes several floats, because longtable fails in a two-column paper.
"""

import math
import re
import textwrap
from dataclasses import dataclass, field

from benchmarks_site.reports.exports.latex_text import escape, printed_length
from benchmarks_site.reports.exports.table import Cell, Row, Table, as_number

_HEADER = r"""% From Paretoboard. \input this file, with this in the preamble:
%   \usepackage{booktabs,graphicx,siunitx}
% So that underscores and accents can be searched for and copied, also:
%   \usepackage[T1]{fontenc} \usepackage{lmodern}
"""
_MARK = r"$\star$"
_SI_SETUP = r"\sisetup{separate-uncertainty,table-align-uncertainty=false,group-digits=integer}"
# These fit the article class at 12 pt, which has the least room.
_LINES_PER_FLOAT = 38
_NOTE_CHARS = 85
_NOTE_LINE_HEIGHT = 0.8
# Longer text wraps.
_CELL_CHARS = 28
# More would not fit on one page.
_MOST_CELL_CHARS = 500
_MOST_NOTE_CHARS = 2000
# LaTeX can hold back only so many floats.
_FLOATS_PER_FLUSH = 12


@dataclass
class _Float:
    lines: float
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _pieces(text: str, most_printed: int) -> list[str]:
    length = printed_length(text)
    if length <= most_printed:
        return [text]
    return textwrap.wrap(text, len(text) * most_printed // length) or [""]


def _shortened(text: str) -> str:
    first, *others = _pieces(text, _MOST_CELL_CHARS)
    return f"{first}…" if others else first


def _length(cell: Cell) -> int:
    return printed_length(_shortened(cell)) if isinstance(cell, str) else 0


def _split(table: Table) -> list[_Float]:
    floats = [_Float(math.ceil(_length(table.caption) / 65))]

    def with_room(lines: float) -> _Float:
        if floats[-1].lines + lines > _LINES_PER_FLOAT:
            floats.append(_Float(1))
        floats[-1].lines += lines
        return floats[-1]

    for row in table.rows:
        longest = max(map(_length, row.cells))
        # Wrapping leaves the ends of lines empty.
        lines = 1 if longest <= _CELL_CHARS else math.ceil(longest / (_CELL_CHARS - 4))
        with_room(lines).rows.append(row)
    for note in (piece for whole in table.notes for piece in _pieces(whole, _MOST_NOTE_CHARS)):
        lines = math.ceil(printed_length(note) / _NOTE_CHARS)
        with_room(lines * _NOTE_LINE_HEIGHT).notes.append(note)
    return floats


def _column_type(table: Table, index: int) -> str:
    spelt = [number.spell() for number in table.numbers(index)]
    if not spelt:
        if max(_length(row.cells[index]) for row in table.rows) <= _CELL_CHARS:
            return "l"
        return rf">{{\raggedright\arraybackslash}}p{{{_CELL_CHARS / 2:g}em}}"
    sign = "-" * any(value.startswith("-") for value, _ in spelt)
    halves = [value.lstrip("-").partition(".") for value, _ in spelt]
    shape = f"{sign}{max(len(h[0]) for h in halves)}.{max(len(h[2]) for h in halves)}"
    if spreads := [len(spread.replace(".", "").lstrip("0")) for _, spread in spelt if spread]:
        shape += f"({max(spreads)})"
    return f"S[table-format={shape}]"


def _cell(cell: Cell) -> str:
    """Braces keep siunitx from reading text as a number."""
    if number := as_number(cell):
        return r" \pm ".join(filter(None, number.spell()))
    return f"{{{escape(_shortened(cell))}}}" if isinstance(cell, str) else "{--}"


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _tabular(table: Table, types: list[str], rows: list[Row]) -> list[str]:
    has_marks = any(row.is_marked for row in table.rows)
    gutter = [""] * has_marks
    heads = [[column.title for column in table.columns]]
    if any(column.unit for column in table.columns):
        heads.append([column.unit and f"({column.unit})" for column in table.columns])
    return [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}{'c@{~}' * has_marks}{' '.join(types)}@{{}}}}",
        r"\toprule",
        *(_line([*gutter, *map(_cell, head)]) for head in heads),
        r"\midrule",
        *(_line([*([_MARK] if r.is_marked else gutter), *map(_cell, r.cells)]) for r in rows),
        r"\bottomrule",
        r"\end{tabular}}\par\smallskip",
    ]


def _heading(table: Table, is_first: bool) -> str:
    if not is_first:
        return r"\tablename~\thetable, continued\par\smallskip"
    label = re.sub(r"[^A-Za-z0-9]+", "-", table.label).strip("-")
    return rf"\caption{{{escape(_shortened(table.caption))}}}" + (
        rf"\label{{tab:{label}}}" if label else ""
    )


def to_latex(table: Table) -> str:
    types = [_column_type(table, i) for i in range(len(table.columns))] if table.rows else []
    key = [f"{_MARK} {escape(table.mark_means)}\\par"] * bool(table.mark_means)
    lines = []
    for index, part in enumerate(_split(table)):
        if index and index % _FLOATS_PER_FLUSH == 0:
            lines.append(r"\clearpage")
        lines += [r"\begin{table*}[tp]", r"\centering", _heading(table, index == 0)]
        lines.append(r"\smallskip\footnotesize\setlength{\tabcolsep}{3pt}")
        if part.rows:
            lines.append(_SI_SETUP)
            lines += _tabular(table, types, part.rows)
        elif index == 0 and not table.rows:
            lines.append(rf"{escape(table.if_empty)}\par\smallskip")
        lines.append(r"\scriptsize\raggedright")
        lines += key * any(row.is_marked for row in part.rows)
        lines += [rf"{escape(note)}\par" for note in part.notes]
        lines.append(r"\end{table*}")
    return _HEADER + "\n".join(lines) + "\n"
