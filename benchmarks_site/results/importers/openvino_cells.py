"""benchmark_app's CSV files, which stack several tables, and so are read a line at a time."""

import csv
import re
from collections.abc import Iterator

from benchmarks_site.results.importers.base import Source

_WITH_UNIT = re.compile(r"(.*\d) ?([nuµμm]?s)", re.I)


def cells_by_line(source: Source, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in source.lines():
        try:
            yield number, [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
        except csv.Error as error:
            raise source.error(error, number) from None


def cell_ms(source: Source, text: str, unit: str, line: int | None, column: str) -> float:
    """A unit in the cell wins over its heading's."""
    own = _WITH_UNIT.fullmatch(text)
    return source.time_ms(own[1] if own else text, own[2] if own else unit, line, column)
