"""Reads Vela's NETWORK_summary_SYSTEM.csv."""

import math

from benchmarks_site.imports.formats.base import MS_PER_UNIT, Draft, Source
from benchmarks_site.imports.formats.vela.estimate import Compilation
from benchmarks_site.imports.tables.table import Columns, TableRow, has_columns, parse_table

TITLE = "Vela summary CSV"

_NAMES = ("network", "accelerator_configuration", "system_config", "memory_mode")
_COLUMNS = Columns(
    (*_NAMES, "core_clock", "inference_time"),
    ("batch_size", "cycles_total"),
    {
        "core_clock": {"hz": 1, "mhz": 1e6, "ghz": 1e9},
        "inference_time": {unit: ms / 1000 for unit, ms in MS_PER_UNIT.items()},
        "batch_size": {},
        "cycles_total": {},
    },
)


def detect(source: Source) -> bool:
    return has_columns(source.text, "accelerator_configuration", "system_config")


def _draft(source: Source, row: TableRow) -> Draft:
    if "cycles_total" not in row.cells and list(row.cells)[-1] == "inference_time":
        raise row.error("the row ends here, so this figure may be cut short", "inference_time")
    clock_hz = row.number("core_clock") or 0
    cycles = (row.number("inference_time") or 0) * clock_hz
    # The cycle count has every digit, whereas a spreadsheet rounds the time. But it comes last in
    # the row and may be cut, so it is checked against the time.
    counted = row.number("cycles_total")
    if counted and math.isclose(counted, cycles, rel_tol=0.5):
        cycles = counted
    compilation = Compilation(*map(row.name, _NAMES))
    return compilation.to_draft(source, row.line, clock_hz, cycles, row.integer("batch_size"))


def read(source: Source) -> list[Draft]:
    # Most of its fifty columns are of no use here, which is not worth a notice.
    return [_draft(source, row) for row in parse_table(source.name, source.text, _COLUMNS).rows]
