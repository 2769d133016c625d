"""Writes the footnote that MLCommons' Results Messaging Guidelines require of MLPerf® results."""

import re
from collections.abc import Iterable, Iterator

from benchmarks_site.core.grouping import group_by
from benchmarks_site.results.mlperf import LEGEND, NOT_VERIFIED, SUITE, read_entry
from benchmarks_site.results.rows import ResultRow

_REPOSITORY = re.compile(r"https://github\.com/[^/]+/[^/]+")
# This is the last round in MLCommons' compatibility table. Up to it, no benchmark changed while
# keeping its name.
_LAST_COMPATIBLE_ROUND = (6, 0)
_DERIVED_FIGURES_NOTICE = (
    "Cost, and any figure other than a scenario's own score or measured system power, is not an "
    "official metric. It is derived by Paretoboard, from third parties' prices and never from "
    "rated power, and is unverified. For these, and each result marked unverified: "
)
# MLCommons prescribes these words, as it does the legend.
_UNVERIFIED_NOTICE = (
    "Unverified results have not been through an MLPerf® review and may use measurement "
    "methodologies and/or workload implementations that are inconsistent with the MLPerf "
    "specification for verified results."
)


def is_unverified(row: ResultRow) -> bool:
    """Returns whether this is an MLPerf result that MLCommons did not publish.

    A log does not show that it was reviewed, wherever it was found.
    """
    return row.suite == SUITE and row.origin != "published"


def _describe_source(row: ResultRow) -> str:
    """Returns the benchmark's title, and where and when the result was obtained."""
    entry = read_entry(row.series_options)
    title = "Unverified " * is_unverified(row) + entry.title(row.model)
    if missing := [name for name in ("round", "division", "scenario") if not getattr(entry, name)]:
        title += f" ({', '.join(missing)} not stated)"
    day, url = entry.retrieved or row.date.isoformat(), row.source_url
    if is_unverified(row):
        return f"{title}. From {url or row.owner}, {day}"
    repository = _REPOSITORY.match(url or "")
    return f"{title}. Retrieved from {repository[0] if repository else url or row.source} on {day}"


def _describe_submission(row: ResultRow) -> str:
    entry = read_entry(row.series_options)
    details = [
        f"{row.units} × {row.hardware}",
        entry.category,
        entry.entry and f"entry {entry.entry}",
        entry.inferred and "inferred",
        entry.power and "power submission",
    ]
    return f"{entry.who or row.owner} ({', '.join(filter(None, details))})"


def citations(rows: Iterable[ResultRow]) -> list[str]:
    """Returns a paragraph for each benchmark, scenario, round, division and source."""
    paragraphs = []
    for source, group in sorted(
        group_by((r for r in rows if r.suite == SUITE), _describe_source).items()
    ):
        text = f"{source}: {'; '.join(dict.fromkeys(map(_describe_submission, group)))}."
        lacks_id = any(
            not (is_unverified(row) or read_entry(row.series_options).entry) for row in group
        )
        paragraphs.append(text + " The source gives no result ID." * lacks_id)
    return paragraphs


def _is_in_compatibility_table(round: str) -> bool:
    match = re.fullmatch(r"v([0-9]{1,2})\.([0-9])", round)
    return bool(match and (int(match[1]), int(match[2])) <= _LAST_COMPATIBLE_ROUND)


def _comparison_caveats(rows: list[ResultRow]) -> Iterator[str]:
    """Yields a caveat for each way in which the rows may not be comparable."""
    entries = {read_entry(row.series_options) for row in rows}
    rounds = {entry.round for entry in entries}
    if len(rounds) > 1 and not all(map(_is_in_compatibility_table, rounds)):
        yield "Some rounds are not stated, or are after v6.0, and may not be compatible."
    if len({bool(entry.power) for entry in entries}) > 1:
        yield "The performance of power submissions is not comparable with that of the others."
    if {"open", "closed"} <= {entry.division for entry in entries}:
        yield (
            "Open results need not use the reference model, weights or processing, as Closed "
            "results must; each one's submission says how it differs."
        )
    if len(set(map(is_unverified, rows))) > 1:
        yield _UNVERIFIED_NOTICE


def terms(rows: Iterable[ResultRow]) -> list[str]:
    """Returns the paragraphs that apply to all of the MLPerf rows together."""
    if not (mlperf_rows := [row for row in rows if row.suite == SUITE]):
        return []
    scope = "MLPerf® results may be compared only with others of the same benchmark and scenario."
    return [
        " ".join(
            [scope, *_comparison_caveats(mlperf_rows), _DERIVED_FIGURES_NOTICE + NOT_VERIFIED]
        ),
        LEGEND,
    ]


def footnotes(rows: Iterable[ResultRow]) -> list[str]:
    """Returns the whole footnote as paragraphs, or none if no row is an MLPerf result."""
    mlperf_rows = [row for row in rows if row.suite == SUITE]
    return [*citations(mlperf_rows), *terms(mlperf_rows)]
