"""Writes a table as Markdown, CSV or LaTeX."""

import re
from collections.abc import Callable, Iterable

from benchmarks_site.charts.exports.latex import to_latex
from benchmarks_site.charts.exports.table import Cell, Number, Table, cell_text
from benchmarks_site.core.csv_writer import csv_chunks

_MARK, _OUT_OF_RACE_MARK = "★", "†"
# As entities, because not every dialect lets a backslash escape these.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_SPECIAL = re.compile(r"[\\`*_\[\]|~^$#{}]|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_URL = re.compile(r"(https?://[\w\-./:%#?=+~@]*[\w/])(?=[.,;]?(?:\s|$))", re.ASCII)


def escape(text: str) -> str:
    line = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())
    return _LIST_NUMBER.sub(r"\1\\\2", _SPECIAL.sub(r"\\\g<0>", line)).translate(_ENTITIES)


def _cell(cell: Cell) -> str:
    return escape(cell) if isinstance(cell, str) else cell_text(cell)


def _note(text: str) -> str:
    """A backslash inside a bare address would become part of the link."""
    parts = _URL.split(text)
    return " ".join(f"<{p}>" if i % 2 else escape(p) for i, p in enumerate(parts) if p.strip())


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _grid(table: Table) -> str:
    titles = [escape(f"{c.title} ({c.unit})" if c.unit else c.title) for c in table.columns]
    rules = ["---:" if table.numbers(index) else ":---" for index in range(len(titles))]
    lines = [_line(titles), _line(rules)]
    for row in table.rows:
        first, *others = map(_cell, row.cells)
        if row.is_marked:
            first = f"{_MARK} **{first}**"
        elif row.is_out_of_race:
            first = f"{_OUT_OF_RACE_MARK} {first}"
        lines.append(_line([first, *others]))
    return "\n".join(lines)


def to_markdown(table: Table) -> str:
    notes = list(table.notes)
    if any(row.is_out_of_race for row in table.rows):
        notes.insert(0, f"{_OUT_OF_RACE_MARK} {table.out_of_race_means}")
    if table.mark_means and any(row.is_marked for row in table.rows):
        notes.insert(0, f"{_MARK} {table.mark_means}")
    blocks = [
        escape(table.caption),
        _grid(table) if table.rows else escape(table.if_empty),
        "\n".join(f"- {_note(note)}" for note in notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def to_csv(table: Table) -> str:
    """Unrounded. The mark and the notes are columns, so that the file is one plain grid."""
    unsure = {i for i in range(len(table.columns)) if any(n.uncertainty for n in table.numbers(i))}
    header = [column.key for column in table.columns]
    header += [f"{header[index]}_uncertainty" for index in sorted(unsure)]
    header += ["marked"] * bool(table.mark_means) + ["table_notes"] * bool(table.notes)
    rows = (
        [
            *(cell.value if isinstance(cell, Number) else cell for cell in row.cells),
            *(getattr(row.cells[index], "uncertainty", None) for index in sorted(unsure)),
            *[row.is_marked] * bool(table.mark_means),
            *[list(table.notes)] * bool(table.notes),
        ]
        for row in table.rows
    )
    return "".join(csv_chunks(header, rows))


WRITERS: dict[str, Callable[[Table], str]] = {"csv": to_csv, "tex": to_latex, "md": to_markdown}


def write_table(table: Table, format: str) -> bytes:
    return WRITERS[format](table).encode()
