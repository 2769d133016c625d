"""The model picker: `{% load model_picker %}`, a label, then `{% model_picker chosen %}`."""

from typing import Any

from django import template
from django.db.models import Q

from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.results.visibility import visible_models

register = template.Library()
_SUGGESTED_WITHOUT_SCRIPT = 30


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
        "suggested": models.order_by("is_untitled", "name")[:_SUGGESTED_WITHOUT_SCRIPT],
    }
