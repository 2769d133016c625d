"""Registers the filter with which a chart's Cite link records the points that were shown."""

from django import template

from benchmarks_site.snapshots.capture import chart_fingerprint

register = template.Library()
register.filter(chart_fingerprint)
