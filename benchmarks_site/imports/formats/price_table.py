"""Reads a table with Paretoboard's price columns. imports/prices.py validates and stores it."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement
from benchmarks_site.imports.prices import COLUMNS
from benchmarks_site.imports.tables.table import ParsedTable, has_columns, parse_table

TITLE = "table of prices"


@dataclass
class PriceTable(Supplement):
    """A table of prices that has been parsed, but not yet validated."""

    source: Source
    table: ParsedTable

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        """Does nothing, because costs are computed when results are read."""


def detect(source: Source) -> bool:
    return has_columns(source.text, "hardware", "usd")


def read(source: Source) -> Iterator[PriceTable]:
    yield PriceTable(source, parse_table(source.name, source.text, COLUMNS))
