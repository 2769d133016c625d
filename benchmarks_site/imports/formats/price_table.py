"""Our own columns for prices. The catalogue reads the rows, as it stores them."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement
from benchmarks_site.imports.prices import COLUMNS
from benchmarks_site.imports.tables.table import Table, has_columns, parse_table

TITLE = "table of prices"


@dataclass
class Prices(Supplement):
    source: Source
    table: Table

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        """Prices change no result: cost is worked out on reading."""


def detect(source: Source) -> bool:
    return has_columns(source.text, "hardware", "usd")


def read(source: Source) -> Iterator[Prices]:
    yield Prices(source, parse_table(source.name, source.text, COLUMNS))
