"""Reads a table with Paretoboard's own result columns, such as a CSV export.

Only the model, the hardware and one figure are required.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from sys import intern
from typing import Any, cast, get_args

from benchmarks_site.imports.formats.base import MS_PER_UNIT, Draft, Source
from benchmarks_site.imports.tables.layout import possible_headers
from benchmarks_site.imports.tables.table import Columns, TableRow, has_columns, stream_rows
from benchmarks_site.results.models import EXTRA_METRICS, Result
from benchmarks_site.results.options import read_options_cell
from benchmarks_site.results.rows import CSV_FIELDS
from runners.protocol import result

TITLE = "table of results"
_ITEM_WORDS = ("", "1", "items", "images", "img", "samples", "inferences", "inf")
_PER_S = {"fps": 1} | {f"{what}/{s}": 1 for what in _ITEM_WORDS for s in ("s", "sec")}
_FIGURES: dict[str, Mapping[str, float]] = {
    **dict.fromkeys(result.LATENCY_FIELDS, MS_PER_UNIT),
    "throughput_per_s": _PER_S,
    "rate_per_s": _PER_S,
    "compile_s": {"s": 1, "sec": 1, "ms": 1e-3, "min": 60},
    "power_w": {"w": 1, "mW": 1e-3, "kw": 1e3},
    **{metric.name: {metric.unit.lower(): 1} for metric in EXTRA_METRICS},
}
_STATUSES, _ORIGINS = Result.Status.values, get_args(result.Origin)
_PRECISIONS = get_args(result.Precision)
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")
_TIMES_SIGN = re.compile(r"(?<=\d)\s*[xX×]\s*(?=\d)")
_CHOICES = {
    "suite": get_args(result.Suite),
    "scenario": get_args(result.Scenario),
    "timing_scope": get_args(result.TimingScope),
    "power_scope": get_args(result.PowerScope),
    "quantization": get_args(result.Quantization),
}
# No other tool's table has these names, so they are enough to recognise this format.
_LATENCY_ALIASES = {name.removesuffix("_ms"): name for name in result.LATENCY_FIELDS}
_ALIASES = {
    **_LATENCY_ALIASES,
    **{
        alias: f"latency_{statistic}_ms"
        for word, statistic in [
            *((word, "mean") for word in ("mean", "average", "avg")),
            *((word, "p50") for word in ("p50", "median")),
            ("p90", "p90"),
            ("p99", "p99"),
        ]
        for alias in (f"latency_{word}", f"{word}_latency", word)
    },
    "latency": "latency_mean_ms",
    "throughput": "throughput_per_s",
    "rate": "rate_per_s",
    "compile": "compile_s",
    "compile_time": "compile_s",
    "power": "power_w",
    "batch_size": "batch",
    "top1_accuracy": "top1_accuracy",
    "top_1_accuracy": "top1_accuracy",
}
COLUMNS = Columns(
    required=("model", "hardware"),
    optional=CSV_FIELDS,
    numbers={**_FIGURES, "batch": {}, "units": {}, "concurrency": {}, "top1_accuracy": {"%": 0.01}},
    dates=("date", "measured_at"),
    aliases=_ALIASES,
)
_ALL_OPTIONAL = replace(COLUMNS, required=())
_DEFAULTS = {"suite": "default", "scenario": "sync", "concurrency": 1, "status": "ok"}
_TIMINGS = (*result.LATENCY_FIELDS, "throughput_per_s")


def _drop_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value or value == 0}


def _split_list(row: TableRow, column: str) -> list[str]:
    return [intern(text) for text in row.text(column).split(" | ") if text]


def document_fields(row: TableRow) -> dict[str, Any]:
    """Returns what a row says, as the fields of a result document."""
    cells = row.cells
    figures = {name: row.number(name) for name in _FIGURES if name in cells}
    # A derived figure is dropped, so that it is computed again and keeps its label.
    derived = row.choice("derived", ("latency", "throughput"))
    if derived:
        figures["latency_mean_ms" if derived == "latency" else "throughput_per_s"] = None
    measured_at = row.moment("measured_at") or row.moment("date")
    status = row.choice("status", _STATUSES)
    shape = intern(_TIMES_SIGN.sub("x", row.text("shape")))
    return _drop_empty(
        {
            "model": _drop_empty(
                {"name": row.name("model"), "variant": row.name("variant"), "shape": shape}
            ),
            "hardware": _drop_empty({"name": row.name("hardware"), "units": row.integer("units")}),
            "runtime": _drop_empty(
                {"name": row.name("runtime"), "version": row.name("runtime_version")}
            ),
            "precision": row.choice("precision", _PRECISIONS),
            "batch": row.integer("batch"),
            "concurrency": row.integer("concurrency"),
            "options": read_options_cell(row.text("options")),
            "accuracy": _drop_empty({"top1": row.number("top1_accuracy")}),
            # A retracted row need not have a figure. It is retracted again once it is stored.
            "status": "invalid" if status == Result.Status.RETRACTED else status,
            "measured_at": measured_at and measured_at.isoformat(),
            "disturbed": row.choice("disturbed", (*_YES, *_NO)) in _YES or None,
            "notes": _split_list(row, "notes"),
            "warnings": _split_list(row, "warnings"),
            **{
                name: row.text(name) for name in ("reason", "source", "source_url") if name in cells
            },
            **{
                name: row.choice(name, choices)
                for name, choices in _CHOICES.items()
                if name in cells
            },
            **figures,
        }
    )


def _with_id(result_id: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Adds a row's own id to its fields, and drops the fields that hold a default.

    An export spells out every default, which would take 100,000 rows past 500 MB. A row with no
    id keeps them, because its id is made from its fields.
    """
    if not result_id:
        return fields
    defaults = _DEFAULTS if fields.get("scenario", "sync") == "sync" else {}
    stated = {name: value for name, value in fields.items() if defaults.get(name) != value}
    stated["id"] = result_id
    return stated


def _origin(row: TableRow) -> result.Origin:
    stated = row.choice("origin", _ORIGINS)
    if stated == "published" and not row.text("source"):
        raise row.error("a published figure needs its citation here", "source")
    # Only a document from our runner, with its environment and checks, counts as "measured".
    return cast(result.Origin, "reported" if stated in (None, "measured") else stated)


def _identifying_columns(text: str) -> Sequence[str] | None:
    """Returns the columns that tell the header from a title above it, or None without one."""
    if has_columns(text, *COLUMNS.required):
        return COLUMNS.required
    for header in possible_headers(text, replace(COLUMNS, aliases=_LATENCY_ALIASES)):
        if timings := [name for name in _TIMINGS if name in header.names]:
            return timings
    for header in possible_headers(text, COLUMNS):
        named = [name for name in COLUMNS.required if name in header.names]
        if named and (timings := [name for name in _TIMINGS if name in header.names]):
            return named + timings
    return None


def detect(source: Source) -> bool:
    return _identifying_columns(source.text) is not None


def read(source: Source) -> Iterator[Draft]:
    required = _identifying_columns(source.text) or COLUMNS.required
    columns, has_measured_rows = replace(COLUMNS, required=required), False
    for row in stream_rows(source.name, source.text, columns, source.notices):
        # The user is asked for an empty name, as in any other format.
        row.columns = _ALL_OPTIONAL
        has_measured_rows |= row.text("origin").lower() == "measured"
        fields, origin = _with_id(row.text("id"), document_fields(row)), _origin(row)
        yield Draft(
            row.place,
            fields,
            origin=origin,
            owner_name=row.name("owner") or row.name("source") or None,
            is_retracted=row.text("status").lower() == "retracted",
        )
    if has_measured_rows:
        source.notices.append(
            f"{source.name}: a file can't claim the origin measured, so new rows are reported"
        )
