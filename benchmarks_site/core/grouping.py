"""Groups items, either by a key or into batches of one size."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

ItemT = TypeVar("ItemT")
KeyT = TypeVar("KeyT", bound=Hashable)
# Older versions of SQLite allow only 999 parameters in a query.
VALUES_PER_QUERY = 900


def group_by(items: Iterable[ItemT], key: Callable[[ItemT], KeyT]) -> dict[KeyT, list[ItemT]]:
    """Returns the items for each key, with the keys in the order in which they first appear."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def batches(items: Iterable[ItemT], size: int = VALUES_PER_QUERY) -> Iterator[list[ItemT]]:
    """Yields the items in lists of at most `size`, which by default fit in one query."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
