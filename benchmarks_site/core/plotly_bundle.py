"""Serves plotly.js from the installed Python package, so that pages need no CDN."""

import base64
import hashlib
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from django.contrib.staticfiles.finders import BaseFinder
from django.core.files.storage import FileSystemStorage

BUNDLE = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
# Some fifty kinds of plot, of which the first is the bar chart. Scatter plots are built in.
_KINDS = re.compile(rb"(\.register\(\[[\w$]+\(\))(?:,[\w$]+\(\)){30,}\]")
_OPENING, _CLOSING = b": this, () => {", b"}));"


class PlotlyFinder(BaseFinder):
    """Finds that one file, and not the 15 MB of data sets beside it."""

    def find(self, path: str, find_all: bool = False, **kwargs: Any) -> Any:
        found = [str(BUNDLE)] if path == BUNDLE.name else []
        return found[0] if found and not find_all else found

    def list(self, ignore_patterns: Any) -> Iterator[tuple[str, FileSystemStorage]]:
        yield BUNDLE.name, FileSystemStorage(BUNDLE.parent)


def quick_to_start(bundle: bytes) -> bytes:
    """Takes the time that it blocks a page from about a second to a tenth of that.

    A release whose text differs is left as it is.
    """
    bundle = _KINDS.sub(rb"\1]", bundle, count=1).rstrip()
    if _OPENING not in bundle[:1000] or not bundle.endswith(_CLOSING):
        return bundle
    # A function in brackets is compiled while it downloads, and an arrow is parsed again later.
    return bundle.replace(_OPENING, b": this, (function () {", 1).removesuffix(_CLOSING) + b"})));"


@cache
def style_hashes() -> list[str]:
    """Allows the style elements that the bundle adds: an empty one, and its map library's."""
    styles = [b"", *re.findall(rb"\.textContent=`(\.maplibregl[^`]*)`", BUNDLE.read_bytes())]
    return [f"'sha256-{base64.b64encode(hashlib.sha256(s).digest()).decode()}'" for s in styles]
