"""Provides template tags for the model picker, the "private" label and tensor shapes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from django import template
from django.db.models import Q
from django.utils.safestring import SafeString

from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.charts.descriptions import shape_in_brief
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.results.visibility import visible_models

_SUGGESTIONS_WITHOUT_JAVASCRIPT = 30
_PRIVATE_NAMES_KEY = "paretoboard.private_model_names"

register = template.Library()
register.filter(shape_in_brief)


@register.inclusion_tag("catalog/model_picker.html", takes_context=True)
def model_picker(
    context: template.RequestContext,
    chosen: Model | None,
    input_id: str = "model",
    optional: bool = False,
    hardware: Hardware | None = None,
) -> dict[str, Any]:
    """Renders a form field named `model`. An optional one may be emptied, to mean all models.

    With `hardware`, it offers only the models that have a result on it.
    """
    models = visible_models(role_of(context.request))
    if hardware:
        models = models.filter(pk__in=hardware.series_set.values("model"))
    # Imported models have no title, so this puts the shipped and curated ones first.
    models = models.alias(is_untitled=Q(title=""))
    return {
        "chosen": chosen,
        "hardware": hardware,
        "input_id": input_id,
        "optional": optional,
        "suggested": models.order_by("is_untitled", "name")[:_SUGGESTIONS_WITHOUT_JAVASCRIPT],
    }


@register.simple_tag(takes_context=True)
def private_tag(context: template.RequestContext, model_name: str) -> str:
    """Renders a "private" label if the named model is private.

    A page makes one query for this, however many rows it has.
    """
    request = context.request
    if not role_of(request).sees_private:
        return ""
    if _PRIVATE_NAMES_KEY not in request.META:
        private = visible_models(role_of(request)).filter(is_private=True).order_by()
        request.META[_PRIVATE_NAMES_KEY] = set(private.values_list("name", flat=True))
    is_private = model_name in request.META[_PRIVATE_NAMES_KEY]
    return SafeString(' <span class="tag">private</span>') if is_private else ""


@register.filter
def each_input_shape(shape: str) -> list[str]:
    """Splits a model's shape text into one shape for each input."""
    return shape.split(";")


@register.filter
def output_shapes_in_brief(shapes: Sequence[Sequence[int]]) -> str:
    """Lists each shape once, since a decoder has dozens of outputs that are alike."""
    counts = Counter("x".join(map(str, shape)) or "scalar" for shape in shapes)
    return ", ".join(text if n == 1 else f"{text} ({n} outputs)" for text, n in counts.items())
