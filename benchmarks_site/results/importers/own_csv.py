"""Our own columns: those of a result row. Only the model, the hardware and a figure are needed."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast, get_args

from benchmarks_site.results.importers.base import MS_PER_UNIT, Draft, Source
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import ResultRow
from benchmarks_site.tabular.reading import Columns, Row, has_columns
from runners import protocol

TITLE = "table of results"
_PER_S = dict.fromkeys(("/s", "fps", "items/s", "images/s", "img/s"), 1)
_FIGURES: dict[str, Mapping[str, float]] = {
    **dict.fromkeys(protocol.LATENCY_FIELDS, MS_PER_UNIT),
    "throughput_per_s": _PER_S,
    "rate_per_s": _PER_S,
    "compile_s": {"s": 1, "ms": 1e-3, "min": 60},
    "power_w": {"w": 1, "mW": 1e-3, "kw": 1e3},
}
_CHOICES = {
    "suite": get_args(protocol.Suite),
    "scenario": get_args(protocol.Scenario),
    "timing_scope": get_args(protocol.TimingScope),
    "power_scope": get_args(protocol.PowerScope),
}
COLUMNS = Columns(
    required=("model", "hardware"),
    optional=ResultRow.__struct_fields__,
    numbers={**_FIGURES, "batch": {}, "units": {}, "concurrency": {}, "top1_accuracy": {"%": 0.01}},
    dates=("date", "measured_at"),
)
_ANY_CELL_EMPTY = replace(COLUMNS, required=())
# Any one of these marks the header row.
_HEADERS = [COLUMNS.required, *((name,) for name in (*protocol.LATENCY_FIELDS, "throughput_per_s"))]


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def _options(row: Row) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in row.text("options").split(";") if pair.strip()]
    return {name.strip(): value.strip() if sign else "on" for name, sign, value in pairs}


def _texts(row: Row, column: str) -> list[str]:
    return [text for text in row.text(column).split(" | ") if text]


def document_fields(row: Row) -> dict[str, Any]:
    """What a row says, as the fields of a result document."""
    figures = {name: row.number(name) for name in _FIGURES}
    # Worked out again from the figure that was stated, and so labelled again.
    derived = row.choice("derived", ("latency", "throughput"))
    if derived:
        figures["latency_mean_ms" if derived == "latency" else "throughput_per_s"] = None
    moment = row.moment("measured_at") or row.moment("date")
    status = row.choice("status", Result.Status.values)
    shape = re.sub(r"(?<=\d)\s*[xX×]\s*(?=\d)", "x", row.text("shape"))
    return _known(
        {
            "model": _known(
                {"name": row.name("model"), "variant": row.name("variant"), "shape": shape}
            ),
            "hardware": _known({"name": row.name("hardware"), "units": row.integer("units")}),
            "runtime": _known(
                {"name": row.name("runtime"), "version": row.name("runtime_version")}
            ),
            "precision": row.choice("precision", get_args(protocol.Precision)),
            "batch": row.integer("batch"),
            "concurrency": row.integer("concurrency"),
            "options": _options(row),
            "accuracy": _known({"top1": row.number("top1_accuracy")}),
            # A retracted row need not have a figure. It is retracted again once it is stored.
            "status": "invalid" if status == Result.Status.RETRACTED else status,
            "measured_at": moment and moment.isoformat(),
            "notes": _texts(row, "notes"),
            "warnings": _texts(row, "warnings"),
            **{name: row.text(name) for name in ("reason", "source", "source_url")},
            **{name: row.choice(name, choices) for name, choices in _CHOICES.items()},
            **figures,
        }
    )


def _origin(row: Row) -> protocol.Origin:
    stated = row.choice("origin", get_args(protocol.Origin))
    if stated == "published" and not row.text("source"):
        raise row.error("a published figure needs its citation here", "source")
    # Only our runner's own document, with its environment and checks, earns "measured".
    return cast(protocol.Origin, "reported" if stated in (None, "measured") else stated)


def detect(source: Source) -> bool:
    return any(has_columns(source.text, *names) for names in _HEADERS)


def read(source: Source) -> Iterator[Draft]:
    header = next(
        (names for names in _HEADERS if has_columns(source.text, *names)), COLUMNS.required
    )
    table = source.table(replace(COLUMNS, required=header))
    claims_measured = False
    for row in table.rows:
        # An empty name is asked for, as in any other format.
        row.columns = _ANY_CELL_EMPTY
        claims_measured |= row.text("origin").lower() == "measured"
        yield Draft(
            row.place,
            _known({"id": row.text("id"), **document_fields(row)}),
            origin=_origin(row),
            owner_name=row.name("owner") or row.name("source") or None,
            is_retracted=row.text("status").lower() == "retracted",
        )
    if claims_measured:
        source.notices.append(
            f"{source.name}: a file can't claim the origin measured, so new rows are reported"
        )
