"""Keeps each series pointing at its newest results."""

from collections.abc import Iterable

from django.db import connection

from benchmarks_site.catalog.bulk import batches
from benchmarks_site.results.models import Result


def _newest(column: str, condition: str = "TRUE", skip: int = 0) -> str:
    return (
        f"(SELECT {column} FROM results_result WHERE series_id = results_series.id AND {condition} "
        f"ORDER BY measured_at DESC, id DESC LIMIT 1 OFFSET {skip})"
    )


# Until a table is analysed, PostgreSQL takes "= 'ok'" to be rare, and sorts each whole history.
_IS_VALID = f"status NOT IN {tuple(value for value in Result.Status.values if value != 'ok')}"
_IS_CLEAN = f"{_IS_VALID} AND NOT disturbed"
# To correct a shipped figure's date, an upgrade retracts it and adds it again with an earlier one.
_IS_NOT_REPLACED = "NOT (shipped AND retracted_at IS NOT NULL)"
# Every upload runs it, and the ORM takes longer to write it than the database to do it.
_POINT_AT_NEWEST = f"""
    UPDATE results_series SET
        latest_id = COALESCE({_newest("id", _IS_NOT_REPLACED)}, {_newest("id")}),
        latest_valid_id = COALESCE({_newest("id", _IS_CLEAN)}, {_newest("id", _IS_VALID)}),
        rerun_at = CASE WHEN {_newest("id", _IS_NOT_REPLACED, skip=1)} IS NOT NULL
            THEN {_newest("measured_at")} END
    WHERE id IN
"""


def point_at_newest(series_ids: Iterable[int]) -> None:
    with connection.cursor() as cursor:
        for ids in batches(sorted(set(series_ids))):
            cursor.execute(f"{_POINT_AT_NEWEST} ({', '.join(['%s'] * len(ids))})", ids)
