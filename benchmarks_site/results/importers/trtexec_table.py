"""The table of trtexec --dumpProfile. Its header says which of three layouts it has."""

import re
from dataclasses import dataclass, field
from typing import Any

from benchmarks_site.results.importers.base import Source
from benchmarks_site.results.importers.kernel_layers import check_layer_count

_TITLE = re.compile(r"=== ?profile \( ?(\d{1,12}) iterations", re.I)
_UNIT = r" ?\((\w{1,4})\)"
# Release 7 has no median. From 8.4 there is one, and by 10 the name has moved to the end.
_HEADER = re.compile(
    rf"(layer )?time{_UNIT} avg\.(?: time)?{_UNIT} (?:median(?: time)?{_UNIT} )?"
    r"time ?\(?%\)?( layer)?",
    re.I,
)
_DECIMAL = re.compile(r"\d+[.,]\d+")
_COLUMNS = ("timeMs", "averageMs", "medianMs")


@dataclass
class Table:
    """Its rows are as --exportProfile writes them."""

    line: int
    calls: int | None = None
    units: tuple[str, ...] = ()
    is_name_first: bool = True
    rows: list[dict[str, Any]] = field(default_factory=list)
    total: dict[str, Any] | None = None

    def take(self, source: Source, line: int, text: str) -> bool:
        """Whether the line is part of the table."""
        if self.total:
            return False
        if not self.units:
            header = _HEADER.fullmatch(text)
            if header and bool(header[1]) != bool(header[5]):
                self.units = tuple(filter(None, header.group(2, 3, 4)))
                self.is_name_first = bool(header[1])
            return bool(self.units)
        count = len(self.units) + 1
        if self.is_name_first:
            name, *cells = text.rsplit(" ", count)
        else:
            *cells, name = text.split(" ", count)
        # A name may end in a whole number, so a row that lost a cell must not pass for a whole one.
        if len(cells) != count or not all(map(_DECIMAL.fullmatch, cells)):
            return False
        row: dict[str, Any] = {"name": name}
        for column, cell, unit in zip(_COLUMNS, cells, self.units, strict=False):
            row[column] = source.time_ms(cell, unit, line, column.removesuffix("Ms"))
        # The last word of a file may be cut.
        if "total".startswith(name.lower()) and cells[-1][:4] in ("100.", "100,"):
            self.total = row
        else:
            # The average has as few as two decimals, and the sum over all calls says more.
            self.rows.append(row | {"averageMs": row["timeMs"] / self.calls} if self.calls else row)
            check_layer_count(source, len(self.rows), line)
        return True

    @property
    def lacks_rows(self) -> bool:
        if not self.total:
            return True
        lost_ms = self.total["timeMs"] - sum(row["timeMs"] for row in self.rows)
        return bool(lost_ms > 0.005 * (len(self.rows) + 1) + 0.01 * self.total["timeMs"])


def start_table(source: Source, line: int, text: str) -> Table | None:
    """At its title, or at its header where only the table was pasted."""
    if title := _TITLE.match(text):
        return Table(line, int(title[1]) or None)
    table = Table(line)
    return table if table.take(source, line, text) else None
