"""Gives new entries the addresses of their pages."""

from collections import defaultdict
from collections.abc import Sequence

from django.db.models import Model
from django.utils.text import slugify

from benchmarks_site.catalog.bulk import batches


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
