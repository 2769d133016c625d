"""The shapes of the API's replies."""

import msgspec

from benchmarks_site.results.ingest import Receipt
from benchmarks_site.results.rows import ResultRow


class Error(msgspec.Struct):
    detail: str


class ModelVisibility(msgspec.Struct):
    """Whether a model is private now. Staff can publish it on the page at `path`."""

    name: str
    private: bool
    path: str


class Receipts(msgspec.Struct, omit_defaults=True):
    """`results` has one receipt for each document sent, in order.

    `models` has the models that they name. A contributor gets `review_path` instead, which is
    a page that lists its own results, and opens without signing in.
    """

    results: list[Receipt]
    models: list[ModelVisibility] = []
    review_path: str | None = None


class ResultPage(msgspec.Struct):
    results: list[ResultRow]
    next: str | None
