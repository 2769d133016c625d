"""The formats that a table can be written in."""

from collections.abc import Callable

from benchmarks_site.reports.exports.latex import to_latex
from benchmarks_site.reports.exports.markdown import to_markdown
from benchmarks_site.reports.exports.rounding import Number
from benchmarks_site.reports.exports.table import Table
from benchmarks_site.tabular.writing import csv_chunks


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
