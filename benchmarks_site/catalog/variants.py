"""Tells a model's usual graph from others that go by its name."""

from benchmarks_site.catalog.models import Model
from runners import protocol

MAX_WORK_DIFFERENCE = 0.10


def identify_variant(
    model: Model, stated: protocol.Model, *, remember: bool
) -> tuple[str, str | None]:
    """The variant that a result belongs to, and a warning if it hardly deserves the name.

    The first graph that is remembered becomes the usual one.
    """
    variant = stated.variant or ""
    if stated.graph_sha256 is None:
        return variant, None
    usual = model.graphs.first()
    if usual and usual.sha256 == stated.graph_sha256:
        return variant or usual.variant, None
    if usual:
        variant = f"{variant or 'graph'}-{stated.graph_sha256[:8]}"
    if remember:
        counts = {"parameters": stated.parameters, "macs_per_item": stated.macs_per_item}
        about = {"variant": variant, "shape": stated.shape or "", **counts}
        model.graphs.get_or_create(sha256=stated.graph_sha256, defaults=about)
    if usual is None or not usual.macs_per_item or stated.macs_per_item is None:
        return variant, None
    ratio = stated.macs_per_item / usual.macs_per_item
    if abs(ratio - 1) <= MAX_WORK_DIFFERENCE:
        return variant, None
    return variant, (
        f"This is not the usual {model.label}: its operation count is {ratio:.3g} times that of "
        f"the usual graph{f' at {usual.shape}' if usual.shape else ''}."
    )
