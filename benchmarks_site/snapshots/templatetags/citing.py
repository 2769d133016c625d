"""The filter that lets a chart's Cite link say which points its reader was shown."""

from django import template

from benchmarks_site.snapshots.capture import chart_fingerprint

register = template.Library()
register.filter(chart_fingerprint)
