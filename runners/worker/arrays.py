"""Reads input arrays from a file, and splits them along their batch axes."""

from typing import Any, Iterator, Mapping, Sequence

from runners.worker.runtimes.base import Arrays


def read_arrays(path: str, names: Sequence[str]) -> Arrays:
    """Reads an .npz file whose arrays are in the order of `names`."""
    import numpy as np

    with np.load(path) as arrays:
        return {name: arrays[f"arr_{index}"] for index, name in enumerate(names)}


def count_items(inputs: Arrays, batch_axes: Mapping[str, int]) -> int:
    """Returns the size of the batch axis. Inputs without one are a single item."""
    return next((int(inputs[name].shape[axis]) for name, axis in batch_axes.items()), 1)


def take_items(inputs: Arrays, batch_axes: Mapping[str, int], rows: Any) -> Arrays:
    """Returns the items at these positions. Inputs without a batch axis stay whole."""
    return {**inputs, **{name: inputs[name].take(rows, axis) for name, axis in batch_axes.items()}}


def chunks_of(inputs: Arrays, batch_axes: Mapping[str, int], chunk_items: int) -> Iterator[Arrays]:
    """Yields the inputs in chunks of `chunk_items` items.

    The last chunk is padded with the first items, whose outputs the caller must drop.
    """
    import numpy as np

    items = count_items(inputs, batch_axes)
    for start in range(0, items, chunk_items):
        yield take_items(inputs, batch_axes, np.arange(start, start + chunk_items) % items)
