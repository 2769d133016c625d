"""The footnote that MLCommons' Results Messaging Guidelines require of MLPerf® results."""

import re
from collections.abc import Iterable, Iterator

from benchmarks_site.core.grouping import group_by
from benchmarks_site.results.mlperf import LEGEND, NOT_VERIFIED, SUITE, entry_of
from benchmarks_site.results.rows import ResultRow

_REPOSITORY = re.compile(r"https://github\.com/[^/]+/[^/]+")
# The last round in MLCommons' compatibility table. Up to it, no benchmark changed under one name.
_LAST_COMPATIBLE_ROUND = (6, 0)
_DERIVED = (
    "Cost, and any figure other than a scenario's own score or measured system power, is not an "
    "official metric. It is derived by Paretoboard, from third parties' prices and never from "
    "rated power, and is unverified. For these, and each result marked unverified: "
)
# Prescribed, like the legend.
_BESIDE_VERIFIED = (
    "Unverified results have not been through an MLPerf® review and may use measurement "
    "methodologies and/or workload implementations that are inconsistent with the MLPerf "
    "specification for verified results."
)


def is_unverified(row: ResultRow) -> bool:
    """A log does not show that it was reviewed, wherever it was found."""
    return row.suite == SUITE and row.origin != "published"


def _whence(row: ResultRow) -> str:
    entry = entry_of(row.series_options)
    title = "Unverified " * is_unverified(row) + entry.title(row.model)
    if lacking := [name for name in ("round", "division", "scenario") if not getattr(entry, name)]:
        title += f" ({', '.join(lacking)} not stated)"
    day, url = entry.retrieved or row.date.isoformat(), row.source_url
    if is_unverified(row):
        return f"{title}. From {url or row.owner}, {day}"
    repository = _REPOSITORY.match(url or "")
    return f"{title}. Retrieved from {repository[0] if repository else url or row.source} on {day}"


def _submission(row: ResultRow) -> str:
    entry = entry_of(row.series_options)
    details = [
        f"{row.units} × {row.hardware}",
        entry.category,
        entry.entry and f"entry {entry.entry}",
        entry.inferred and "inferred",
        entry.power and "power submission",
    ]
    return f"{entry.who or row.owner} ({', '.join(filter(None, details))})"


def citations(rows: Iterable[ResultRow]) -> list[str]:
    """A paragraph for each benchmark, scenario, round, division and source."""
    paragraphs = []
    for whence, group in sorted(group_by((r for r in rows if r.suite == SUITE), _whence).items()):
        text = f"{whence}: {'; '.join(dict.fromkeys(map(_submission, group)))}."
        lacks_id = any(
            not (is_unverified(row) or entry_of(row.series_options).entry) for row in group
        )
        paragraphs.append(text + " The source gives no result ID." * lacks_id)
    return paragraphs


def _is_in_table(round: str) -> bool:
    match = re.fullmatch(r"v([0-9]{1,2})\.([0-9])", round)
    return bool(match and (int(match[1]), int(match[2])) <= _LAST_COMPATIBLE_ROUND)


def _differences(rows: list[ResultRow]) -> Iterator[str]:
    entries = {entry_of(row.series_options) for row in rows}
    rounds = {entry.round for entry in entries}
    if len(rounds) > 1 and not all(map(_is_in_table, rounds)):
        yield "Some rounds are not stated, or are after v6.0, and may not be compatible."
    if len({bool(entry.power) for entry in entries}) > 1:
        yield "The performance of power submissions is not comparable with that of the others."
    if {"open", "closed"} <= {entry.division for entry in entries}:
        yield (
            "Open results need not use the reference model, weights or processing, as Closed "
            "results must; each one's submission says how it differs."
        )
    if len(set(map(is_unverified, rows))) > 1:
        yield _BESIDE_VERIFIED


def terms(rows: Iterable[ResultRow]) -> list[str]:
    """What holds for the rows together."""
    if not (ours := [row for row in rows if row.suite == SUITE]):
        return []
    scope = "MLPerf® results may be compared only with others of the same benchmark and scenario."
    return [" ".join([scope, *_differences(ours), _DERIVED + NOT_VERIFIED]), LEGEND]


def footnotes(rows: Iterable[ResultRow]) -> list[str]:
    """Paragraphs of text. There are none unless a row is of the suite."""
    ours = [row for row in rows if row.suite == SUITE]
    return [*citations(ours), *terms(ours)]
