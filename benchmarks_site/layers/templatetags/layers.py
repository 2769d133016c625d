"""Defines the filters for tables of layers, which show a missing figure as "unknown"."""

from django import template
from django.utils.safestring import mark_safe

from benchmarks_site.core.formatting import figure

register = template.Library()
_UNKNOWN = mark_safe("<i>unknown</i>")


@register.filter
def or_unknown(value: float | None) -> str:
    return _UNKNOWN if value is None else figure(value)


@register.filter
def mflops(value: float | None) -> str:
    """Formats MFLOPs to three decimals, as vendors' profilers print them."""
    return f"{value:,.3f}" if value and value >= 0.1 else or_unknown(value)


@register.filter
def signed(value: float | None) -> str:
    if not value:
        return or_unknown(value)
    return ("+" if value > 0 else "−") + figure(abs(value))
