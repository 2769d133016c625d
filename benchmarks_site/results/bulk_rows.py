"""Reads many result rows at once, without the model instances that would take most of the time."""

from datetime import datetime
from typing import Any

import msgspec
from django.db.models import F, Func, QuerySet, TextField
from django.db.models.functions import Cast, Coalesce

from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import ResultRow


def _or_null(column: str) -> Func:
    return Func(F(column), template="NULLIF(%(expressions)s, '')", output_field=TextField())


def _as_text(column: str) -> Cast:
    """Django's own conversions are several times slower than those below."""
    return Cast(column, TextField())


_OF_SERIES = (
    *("units", "runtime", "precision", "batch", "suite", "scenario", "concurrency", "rate_per_s"),
    "timing_scope",
)
_OFTEN_EMPTY = ("runtime_version", "power_scope", "source", "derived", "reason", "source_url")
# The other fields of a row are columns of the result, as they are.
_SOURCES: dict[str, Any] = {
    "id": _as_text("uuid"),
    **{name: f"series__{name}__name" for name in ("model", "hardware", "owner")},
    **{name: f"series__{name}" for name in _OF_SERIES},
    **{name: _or_null(f"series__{name}") for name in ("variant", "options")},
    "shape": Coalesce(_or_null("series__shape"), _or_null("series__model__usual_shape")),
    **{name: _or_null(name) for name in _OFTEN_EMPTY},
    **{name: _as_text(name) for name in ("measured_at", "notes", "warnings")},
    # It is worked out from the time, and this holds its place.
    "date": "sample_count",
}
_COLUMNS = [_SOURCES.get(name, name) for name in ResultRow.__struct_fields__]
_decode_texts = msgspec.json.Decoder(list[str]).decode


def _to_row(values: tuple[Any, ...]) -> ResultRow:
    row: Any = ResultRow(*values)
    # SQLite stores an id with no dashes, and a time with no offset. Both are in UTC.
    if len(key := row.id) == 32:
        row.id = f"{key[:8]}-{key[8:12]}-{key[12:16]}-{key[16:20]}-{key[20:]}"
    row.measured_at = datetime.fromisoformat(row.measured_at.removesuffix("+00") + "Z")
    row.date = row.measured_at.date()
    row.notes, row.warnings = _decode_texts(row.notes), _decode_texts(row.warnings)
    return row  # type: ignore[no-any-return]


def rows_with(results: QuerySet[Result], *more: str) -> list[tuple[ResultRow, tuple[Any, ...]]]:
    """What `to_row` gives for each, beside the values of some more columns."""
    width = len(_COLUMNS)
    found = results.values_list(*_COLUMNS, *more)
    return [(_to_row(values[:width]), values[width:]) for values in found]


def rows_of(results: QuerySet[Result]) -> list[ResultRow]:
    return list(map(_to_row, results.values_list(*_COLUMNS)))
