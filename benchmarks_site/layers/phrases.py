"""Formats layers' names, times, shares and ratios for the sentences of findings and comparisons."""

from collections.abc import Sequence

from benchmarks_site.core.formatting import count, figure
from benchmarks_site.layers.rows import LayerRow

_MAX_NAME_CHARS = 60


def shorten(text: str) -> str:
    """Shortens a long name in the middle, because its end is what tells it from its neighbours."""
    return text if len(text) <= _MAX_NAME_CHARS else f"{text[:20]}…{text[21 - _MAX_NAME_CHARS :]}"


def layer_label(row: LayerRow) -> str:
    """Returns the name to show for a layer, with its main graph node if that is not in the name.

    A kernel's own name may have been invented by the runtime, or be that of the last node that was
    fused into it.
    """
    name = shorten(row.name.strip()) or f"layer {row.position}"
    if row.main_node and row.main_node not in row.name:
        return f"{name} ({shorten(row.main_node)})"
    return name


def subject_and_verb(
    rows: Sequence[LayerRow], singular_verb: str, plural_verb: str, noun: str = "layer"
) -> str:
    """Returns the start of a sentence about some layers, such as `conv1 is` or `3 layers are`."""
    return (
        f"{layer_label(rows[0])} {singular_verb}"
        if len(rows) == 1
        else f"{count(len(rows), noun)} {plural_verb}"
    )


def format_ms(value: float) -> str:
    return f"{figure(value)} ms"


def format_share(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:,.0%}"


def format_ratio(factor: float) -> str:
    """Formats a ratio, such as `2.5×`."""
    return f"{figure(factor, 2 if factor >= 2 else 3)}×"
