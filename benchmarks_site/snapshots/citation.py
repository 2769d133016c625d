"""A snapshot's address and its BibTeX."""

from datetime import date

from django.conf import settings
from django.http import HttpRequest

from benchmarks_site.charts.exports.latex_text import escape
from benchmarks_site.snapshots.models import Snapshot

# BibTeX's own macros, so they don't follow the locale.
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


def site_url(request: HttpRequest) -> str:
    return str(settings.PUBLIC_URL) or request.build_absolute_uri("/").rstrip("/")


def _text(text: str) -> str:
    """BibTeX counts braces even behind a backslash, so a lone one would swallow the entry."""
    return escape(text).replace(r"\{", r"\textbraceleft{}").replace(r"\}", r"\textbraceright{}")


def bibtex(snapshot: Snapshot, url: str, accessed: date) -> str:
    made = snapshot.created_at.date()
    whose = ", titled by a visitor" * snapshot.is_a_visitors
    title = _text(snapshot.title)
    fields = {
        "author": "{{Paretoboard}}",
        # The inner braces keep a style from changing its capitals. The empty pair keeps BibTeX
        # from reading a title that starts with a command as one accented letter.
        "title": "{{" + "{}" * title.startswith("\\") + title + "}}",
        "year": f"{{{made.year}}}",
        "month": _MONTHS[made.month - 1],
        "howpublished": rf"{{\url{{{url}}}}}",
        "note": f"{{Snapshot of {made.isoformat()}{whose}. Accessed {accessed.isoformat()}}}",
    }
    lines = "".join(f"  {name} = {value},\n" for name, value in fields.items())
    return f"@misc{{{snapshot.citation_key},\n{lines}}}\n"
