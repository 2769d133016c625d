"""Stores uploaded results, and finishes the jobs that they answer."""

from collections.abc import Sequence

from benchmarks_site.results.ingest import Receipt, Submission, ingest


def accept(submissions: Sequence[Submission]) -> list[Receipt]:
    return ingest(submissions)
