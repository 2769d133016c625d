"""Builds and inspects the addresses that pages link to."""

from collections.abc import Collection
from urllib.parse import urlsplit

from django.http import QueryDict


def only(query: QueryDict, names: Collection[str]) -> QueryDict:
    """The part of a page's query that the API takes too, for a download link."""
    kept = QueryDict(mutable=True)
    for name in names:
        if name in query:
            kept.setlist(name, query.getlist(name))
    return kept


def is_local(url: str) -> bool:
    """Whether it works only on the site's own machine."""
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
