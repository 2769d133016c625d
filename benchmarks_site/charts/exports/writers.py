"""Writes a table as Markdown, CSV or LaTeX."""

import re
from collections.abc import Callable, Iterable

from benchmarks_site.charts.exports.latex import to_latex
from benchmarks_site.charts.exports.table import Cell, ExportTable, Number, cell_text
from benchmarks_site.core.csv_writer import csv_chunks

_MARK, _CANNOT_WIN_MARK = "★", "†"
# These become entities, because not every Markdown dialect lets a backslash escape them.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_SPECIAL = re.compile(r"[\\`*_\[\]|~^$#{}]|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
_URL = re.compile(r"(https?://[\w\-./:%#?=+~@]*[\w/])(?=[.,;]?(?:\s|$))", re.ASCII)


def escape(text: str) -> str:
    """Returns the text on one line, with Markdown's special characters escaped."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())
    return _LIST_NUMBER.sub(r"\1\\\2", _SPECIAL.sub(r"\\\g<0>", line)).translate(_ENTITIES)


def _markdown_cell(cell: Cell) -> str:
    return escape(cell) if isinstance(cell, str) else cell_text(cell)


def _markdown_note(text: str) -> str:
    """Escapes a note but not its URLs, where a backslash would become part of the link."""
    # The pattern has one group, so the parts at odd indexes are the URLs.
    return " ".join(
        f"<{part}>" if index % 2 else escape(part)
        for index, part in enumerate(_URL.split(text))
        if part.strip()
    )


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown_table(table: ExportTable) -> str:
    titles = [escape(f"{c.title} ({c.unit})" if c.unit else c.title) for c in table.columns]
    rules = ["---:" if table.numbers(index) else ":---" for index in range(len(titles))]
    lines = [_markdown_row(titles), _markdown_row(rules)]
    for row in table.rows:
        first, *others = map(_markdown_cell, row.cells)
        if row.is_marked:
            first = f"{_MARK} **{first}**"
        elif row.cannot_win:
            first = f"{_CANNOT_WIN_MARK} {first}"
        lines.append(_markdown_row([first, *others]))
    return "\n".join(lines)


def _to_markdown(table: ExportTable) -> str:
    notes = list(table.notes)
    if any(row.cannot_win for row in table.rows):
        notes.insert(0, f"{_CANNOT_WIN_MARK} {table.cannot_win_legend}")
    if table.mark_legend and any(row.is_marked for row in table.rows):
        notes.insert(0, f"{_MARK} {table.mark_legend}")
    blocks = [
        escape(table.caption),
        _markdown_table(table) if table.rows else escape(table.empty_message),
        "\n".join(f"- {_markdown_note(note)}" for note in notes),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _to_csv(table: ExportTable) -> str:
    """Writes unrounded values. The mark and the notes are columns, so the file is one grid."""
    uncertain_columns = {
        i for i in range(len(table.columns)) if any(n.uncertainty for n in table.numbers(i))
    }
    header = [column.key for column in table.columns]
    header += [f"{header[index]}_uncertainty" for index in sorted(uncertain_columns)]
    header += ["marked"] * bool(table.mark_legend) + ["table_notes"] * bool(table.notes)
    rows = (
        [
            *(cell.value if isinstance(cell, Number) else cell for cell in row.cells),
            *(
                getattr(row.cells[index], "uncertainty", None)
                for index in sorted(uncertain_columns)
            ),
            *[row.is_marked] * bool(table.mark_legend),
            *[list(table.notes)] * bool(table.notes),
        ]
        for row in table.rows
    )
    return "".join(csv_chunks(header, rows))


_WRITERS: dict[str, Callable[[ExportTable], str]] = {
    "csv": _to_csv,
    "tex": to_latex,
    "md": _to_markdown,
}


def write_table(table: ExportTable, format: str) -> bytes:
    """Returns the table's file in the format `csv`, `tex` or `md`."""
    return _WRITERS[format](table).encode()
