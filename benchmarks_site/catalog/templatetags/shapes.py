"""Filters that show the shapes of a model's inputs and outputs."""

from collections import Counter
from collections.abc import Sequence

from django import template

from benchmarks_site.charts.descriptions import shape_in_brief

register = template.Library()
register.filter(shape_in_brief)


@register.filter
def each_input_shape(shape: str) -> list[str]:
    return shape.split(";")


@register.filter
def output_shapes_in_brief(shapes: Sequence[Sequence[int]]) -> str:
    """Lists each shape once, since a decoder has dozens of outputs that are alike."""
    counts = Counter("x".join(map(str, shape)) or "scalar" for shape in shapes)
    return ", ".join(text if n == 1 else f"{text} ({n} outputs)" for text, n in counts.items())
