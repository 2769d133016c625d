"""The pieces that findings and headlines are written from."""

from collections.abc import Sequence

from benchmarks_site.core.formatting import count, figure
from benchmarks_site.layers.rows import LayerRow

_NAME_CHARS = 60


def short(text: str) -> str:
    """The end of a long name tells it from its neighbours."""
    return text if len(text) <= _NAME_CHARS else f"{text[:20]}…{text[21 - _NAME_CHARS :]}"


def label(row: LayerRow) -> str:
    """A kernel's own name may be made up, or be that of the last node fused into it."""
    name = short(row.name.strip()) or f"layer {row.position}"
    if row.main_node and row.main_node not in row.name:
        return f"{name} ({short(row.main_node)})"
    return name


def subject(rows: Sequence[LayerRow], one: str, many: str, noun: str = "layer") -> str:
    """Such as `conv1 is` or `3 layers are`."""
    return f"{label(rows[0])} {one}" if len(rows) == 1 else f"{count(len(rows), noun)} {many}"


def ms(value: float) -> str:
    return f"{figure(value)} ms"


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:,.0%}"


def times(factor: float) -> str:
    return f"{figure(factor, 2 if factor >= 2 else 3)}×"
