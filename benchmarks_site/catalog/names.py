"""When two spellings are the same name.

Gives new entries the addresses of their pages.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from django.db.models import Model
from django.utils.text import slugify

from benchmarks_site.core.bulk import batches
from runners.worker.runtimes import RUNTIMES

_MARKS = re.compile(r"[®™]|\((?:r|tm)\)", re.IGNORECASE)
_SEPARATORS = re.compile(r"[\s_\-‐‑–(),]+")


def name_key(name: str) -> str:
    """Ignores case, spacing, dashes, brackets and trademark signs: `ResNet-50` is `resnet50`."""
    text = unicodedata.normalize("NFKC", _MARKS.sub(" ", name)).casefold()
    spaced = _SEPARATORS.sub(" ", text).strip()
    # A gap between digits matters: "v2 1" is not "v21".
    return (re.sub(r"(?<!\d) | (?!\d)", "", spaced) or name)[:400]


KNOWN_RUNTIMES = frozenset({*RUNTIMES, "vela", "pytorch", "tensorflow", "mxnet", "ncnn"})
_RUNTIME_ALIASES = {"ort": "onnxruntime", "trt": "tensorrt", "apachetvm": "tvm"}


def runtime_name(name: str) -> str:
    """The usual spelling of a well-known runtime, and any other as it was given."""
    key = name_key(name)
    return key if key in KNOWN_RUNTIMES else _RUNTIME_ALIASES.get(key, name.strip())


def free_slugs(kind: type[Model], names: Sequence[str]) -> list[str]:
    """For each name, the first of `name`, `name-2`, `name-3`… that is free."""
    waiting = defaultdict[str, list[int]](list)
    for index, name in reversed(list(enumerate(names))):
        waiting[slugify(name)[:80] or "entry"].append(index)
    slugs, taken, tried = [""] * len(names), set[str](), defaultdict[str, int](int)
    while waiting:
        # Each round at least doubles how far a stem has been tried, so there are few.
        offers = [
            (stem, f"{stem}-{n}" if n > 1 else stem)
            for stem, indices in waiting.items()
            for n in range(tried[stem] + 1, 2 * tried[stem] + len(indices) + 1)
        ]
        for batch in batches(slug for _, slug in offers):
            found = kind._default_manager.filter(slug__in=batch).order_by()
            taken.update(found.values_list("slug", flat=True))
        for stem, slug in offers:
            tried[stem] += 1
            if stem in waiting and slug not in taken:
                taken.add(slug)
                slugs[waiting[stem].pop()] = slug
                if not waiting[stem]:
                    del waiting[stem]
    return slugs
