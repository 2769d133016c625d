"""Filters for the templates. A dash stands for an unknown figure."""

import json
import shlex
from collections.abc import Callable

from django import template
from django.utils import timezone

from benchmarks_site.catalog.offers import Quote
from benchmarks_site.charts import descriptions
from benchmarks_site.charts.descriptions import hardware_label
from benchmarks_site.core import formatting
from benchmarks_site.results.mlperf_footnote import footnotes

register = template.Library()
register.filter(hardware_label)
register.filter(descriptions.caveats)
register.filter(descriptions.software)
register.filter(descriptions.source_notes)
register.filter(descriptions.without_maker)
register.filter(descriptions.options_in_brief)
register.filter(footnotes)
register.filter("shell", shlex.quote)


def _or_dash(spell: Callable[[float], str]) -> Callable[[float | None], str]:
    return lambda value: "–" if value is None else spell(value)


register.filter("figure", _or_dash(formatting.figure))
register.filter("plain", _or_dash(formatting.plain))
register.filter("usd", _or_dash(formatting.usd))
register.filter("percent", _or_dash(lambda share: f"{share:.1%}"))
register.filter("millions", _or_dash(lambda value: formatting.figure(value / 1e6)))


@register.filter
def is_old(quote: Quote) -> bool:
    return quote.is_old(timezone.localdate())


@register.filter
def fact(value: object) -> str:
    """A value from a free-form field."""
    if value is None:
        return "unknown"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@register.filter
def in_words(name: str) -> str:
    return name.replace("_", " ")


@register.filter
def pairs(mapping: dict[str, object]) -> list[tuple[str, object]]:
    """For mappings with users' keys, where `.items` would find a key named "items"."""
    return list(mapping.items())


@register.filter
def split_sources(text: str) -> list[str]:
    return [source.strip() for source in text.split("|") if source.strip()]
