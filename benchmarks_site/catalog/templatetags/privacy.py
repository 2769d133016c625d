"""Marks private models where a page has only their names: `{% private_tag row.model %}`."""

from django import template
from django.utils.safestring import SafeString

from benchmarks_site.fleet.roles import role_of
from benchmarks_site.results.visibility import visible_models

register = template.Library()
_NAMES_KEY = "paretoboard.private_model_names"


@register.simple_tag(takes_context=True)
def private_tag(context: template.RequestContext, model_name: str) -> str:
    """Renders a tag if the model is private. A page makes one query, however many rows it has."""
    request = context.request
    if not role_of(request).sees_private:
        return ""
    if _NAMES_KEY not in request.META:
        private = visible_models(role_of(request)).filter(is_private=True).order_by()
        request.META[_NAMES_KEY] = set(private.values_list("name", flat=True))
    is_private = model_name in request.META[_NAMES_KEY]
    return SafeString(' <span class="tag">private</span>') if is_private else ""
