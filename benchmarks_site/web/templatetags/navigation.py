"""The links at the top of every page."""

from django import template
from django.urls import reverse

register = template.Library()

# Title: the route that it opens, and the first words of the names of the routes under it.
_SECTIONS = {
    "Chart": ("home", {"home", "snapshot"}),
    "Plan": ("plan", {"plan"}),
    "Hardware": ("hardware-list", {"hardware"}),
    "Models": ("model-list", {"model", "npu"}),
    "Results": ("result-list", {"result", "layers", "compare", "review"}),
    "Import": ("import-new", {"import"}),
    "Sweeps": ("sweep-list", {"sweep"}),
    "Runners": ("runner-list", {"runner"}),
    "Changes": ("notice-list", {"notice", "history"}),
    "API": ("api:docs", {"docs"}),
}


@register.filter
def sections(route_name: str | None) -> list[tuple[str, str, bool]]:
    """Each one's title and address, and whether the page lies under it."""
    word = (route_name or "").partition("-")[0]
    return [(title, reverse(route), word in words) for title, (route, words) in _SECTIONS.items()]
