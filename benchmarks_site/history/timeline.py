"""A history as its page and the API show it."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec
from django.db.models import QuerySet

from benchmarks_site.core.pagination import part_of
from benchmarks_site.history.detection import Verdict, software_changes
from benchmarks_site.history.models import Notice
from benchmarks_site.history.notices import SoftwareChange, summarise
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import as_text, read_id, read_time

_OWN = ("pk", "status", "reason", "origin", "shipped", "notice", "disturbed")
_FIGURES = ("runtime_version", "latency_p50_ms", "latency_mean_ms")
_SEEN = ("typical_ms", "low_ms", "high_ms", "verdict", "reason")
_TEXTS = {
    "id_text": as_text("uuid"),
    "time_text": as_text("measured_at"),
    "warnings_json": as_text("warnings"),
    "medians_json": as_text("observation__medians_ms"),
    "software_json": as_text("observation__software"),
}
# A failed run may not say what software it had, so the version before can be further back.
_LOOK_BACK = 20


class HistoryEntry(msgspec.Struct):
    """`latency_ms` is the geometric mean of the processes' medians, if `statistic` is `typical`.

    `changes` is the software that differs from the results before. `verdict` is null until the
    result has been checked, and `finding` says it in words.
    """

    id: str
    measured_at: datetime
    status: str
    reason: str | None
    runtime_version: str | None
    latency_ms: float | None
    statistic: str | None
    interval_ms: tuple[float, float] | None
    process_medians_ms: list[float]
    software: dict[str, str]
    changes: list[SoftwareChange]
    verdict: Verdict | None
    finding: str
    warnings: list[str]
    disturbed: bool


def _finding(row: dict[str, Any]) -> str:
    if row["shipped"] or row["origin"] == Result.Origin.ESTIMATED:
        return "Estimates, and figures that ship with the site, are not checked."
    if row["observation__verdict"] == Verdict.STEADY:
        return "No clear change."
    return str(row["observation__reason"] or "Not checked yet.")


def _entry(row: dict[str, Any], known: dict[str, str], summary: str | None) -> HistoryEntry:
    figures_ms = {
        "typical": row["observation__typical_ms"],
        "p50": row["latency_p50_ms"],
        "mean": row["latency_mean_ms"],
    }
    statistic = next((name for name, value in figures_ms.items() if value), None)
    low_ms, verdict = row["observation__low_ms"], row["observation__verdict"]
    software = dict(msgspec.json.decode(row["software_json"] or "[]"))
    return HistoryEntry(
        id=read_id(row["id_text"]),
        measured_at=read_time(row["time_text"]),
        status=row["status"],
        reason=row["reason"] or None,
        runtime_version=row["runtime_version"] or None,
        latency_ms=figures_ms[statistic] if statistic else None,
        statistic=statistic,
        interval_ms=None if low_ms is None else (low_ms, row["observation__high_ms"]),
        process_medians_ms=msgspec.json.decode(row["medians_json"] or "[]"),
        software=software,
        changes=[SoftwareChange(*change) for change in software_changes(known, software)],
        verdict=Verdict(verdict) if verdict else None,
        finding=summary or _finding(row),
        warnings=msgspec.json.decode(row["warnings_json"]),
        disturbed=row["disturbed"],
    )


def _summaries(rows: Iterable[dict[str, Any]]) -> dict[int, str]:
    ids = [row["notice"] for row in rows if row["notice"]]
    notices = Notice.objects.filter(pk__in=ids, withdrawn_because="").select_related(
        "result", "baseline"
    )
    return {notice.result_id: summarise(notice) for notice in notices}


def entries(history: QuerySet[Result], start: int, count: int) -> Sequence[HistoryEntry]:
    """Part of a history. Both are newest first."""
    part = part_of(history, start, start + count + _LOOK_BACK)
    rows = list(part.values(*_OWN, *_FIGURES, *(f"observation__{c}" for c in _SEEN), **_TEXTS))
    summaries, found = _summaries(rows), []
    known: dict[str, str] = {}
    for row in reversed(rows):
        found.append(entry := _entry(row, known, summaries.get(row["pk"])))
        if entry.status == Result.Status.RETRACTED or entry.disturbed:
            entry.changes = []
        else:
            known |= entry.software
    return found[::-1][:count]
