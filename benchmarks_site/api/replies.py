"""The shapes of the API's replies."""

import msgspec

from benchmarks_site.results.ingest import Receipt
from benchmarks_site.results.rows import ResultRow


class Error(msgspec.Struct):
    detail: str


class Receipts(msgspec.Struct):
    """One for each document sent, in order."""

    results: list[Receipt]


class ResultPage(msgspec.Struct):
    results: list[ResultRow]
    next: str | None
