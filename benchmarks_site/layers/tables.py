"""The columns of the two tables. They are sorted and cut into pages here, as they can be long."""

from collections.abc import Sequence
from typing import Any

from django.core.paginator import Paginator
from django.http import QueryDict

from benchmarks_site.charts.controls import Heading

PAGE_SIZE = 200
LAYER_COLUMNS = {
    "position": "#",
    "name": "Layer",
    "time_ms": "Time, ms",
    "share": "Share",
    "host_ms": "Launch, ms",
    "mflops": "MFLOPs",
    "gflop_per_s": "GFLOP/s",
    "mb_per_s": "MB/s",
    "intensity_flop_per_byte": "FLOP/byte",
    "compute_cycles": "Compute cycles",
    "transfer_cycles": "Transfer cycles",
    "bound": "Limit",
    "op": "Operator",
}
PAIR_COLUMNS = {
    "a_position": "In A",
    "b_position": "In B",
    "a_ms": "A, ms",
    "b_ms": "B, ms",
    "difference_ms": "B − A, ms",
    "work_ms": "From work",
    "pace_ms": "From pace",
    "work_ratio": "Work, B ÷ A",
    "pace_ratio": "Time per work, B ÷ A",
}
_TEXTS = {"name", "op", "bound"}
_NAMES = {"a_position", "b_position"}
_RISING_FIRST = {"position", *_TEXTS, *_NAMES}


def layer_columns(rows: Sequence[Any], by_host: bool) -> dict[str, str]:
    hidden = {"host_ms"}
    if by_host:
        hidden = {"time_ms", "share", "gflop_per_s", "mb_per_s", "bound"}
    for field in ("compute_cycles", "transfer_cycles"):
        if all(getattr(row, field) is None for row in rows):
            hidden.add(field)
    return {field: title for field, title in LAYER_COLUMNS.items() if field not in hidden}


def _heading(field: str, title: str, sort: str) -> Heading:
    first, second = (field, f"-{field}") if field in _RISING_FIRST else (f"-{field}", field)
    direction = {field: "ascending", f"-{field}": "descending"}.get(sort)
    is_number = field not in _TEXTS | _NAMES
    return Heading(field, title, is_number, direction, second if sort == first else first)


def table(rows: Sequence[Any], columns: dict[str, str], query: QueryDict) -> dict[str, Any]:
    """Rows keep their order unless `sort` names a column. Unknown values go last either way."""
    sort = query.get("sort", "")
    field = sort.removeprefix("-")
    if field in columns:
        known = [row for row in rows if getattr(row, field) is not None]
        known.sort(key=lambda row: getattr(row, field), reverse=sort != field)
        rows = known + [row for row in rows if getattr(row, field) is None]
    return {
        "columns": columns,
        "headings": [_heading(*column, sort) for column in columns.items()],
        "page": Paginator(rows, PAGE_SIZE).get_page(query.get("page")),
    }


def row_link(position: int) -> str:
    """Where a layer's row is in the unsorted table, after the page's own address."""
    page = (position - 1) // PAGE_SIZE + 1
    return f"{f'?page={page}' if page > 1 else ''}#layer-{position}"
