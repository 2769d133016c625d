"""Finds the batch axis of a model's inputs, and settles their shapes from `--shape` and `--batch`.

An axis that is named for the batch settles the matter. Otherwise the batch is the first axis,
unless its name, the input's shape or the graph shows that it is something else: the samples of a
clip, the channels of an image, the layers of a recurrent state or a graph's nodes.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Iterable, Mapping, Sequence

from runners.errors import RunnerError
from runners.formats.input_values import FlagExampleError
from runners.setting_names import setting

if TYPE_CHECKING:
    import numpy as np

BARE = ""  # the key of a shape that was given without an input's name

_SIZES = re.compile(r"[0-9]{1,18}(x[0-9]{1,18})*")
_BATCH_NAME = re.compile(r"\w*batch\w*", re.IGNORECASE)
_SHORT_BATCH_NAME = re.compile(r"n|b|bs", re.IGNORECASE)
_OTHER_AXIS_NAME = re.compile(
    r"seq|len|time|frame|token|height|width|channel|node|edge|atom|vertices|points", re.IGNORECASE
)

Dims = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    # A dynamic dimension is its name, or "" if it has none. None means that the rank is unknown.
    dims: tuple[int | str, ...] | None


@dataclass(frozen=True)
class Batching:
    axes: dict[str, int]  # by input name; inputs without a batch are left out
    fixed_size: int | None = None


def find_batching(inputs: Sequence[Input], unbatched_in_graph: Iterable[str] = ()) -> Batching:
    """Finds each input's batch axis. `unbatched_in_graph` names those whose first axis is not."""
    dims = {i.name: ("",) if i.dims is None else i.dims for i in inputs if i.dims != ()}
    named = {
        name: axis
        for name, sizes in dims.items()
        for axis, size in reversed(list(enumerate(sizes)))
        if isinstance(size, str) and _BATCH_NAME.fullmatch(size)
    }
    unnamed = {name: 0 for name, sizes in dims.items() if sizes[0] == ""}
    unbatched = {item.name for item in inputs if _looks_unbatched(item, len(dims))}
    unbatched.update(unbatched_in_graph)
    if named:
        return Batching({**{name: 0 for name in unnamed if name not in unbatched}, **named})
    batching = _shared_with_state(dims) or _by_first_axis(dims, unnamed)
    refuted = any(batching.axes.get(name) == 0 for name in unbatched)
    return Batching({}) if refuted else batching


def _shared_with_state(dims: Dims) -> Batching | None:
    """A recurrent state is layers x batch x features, so it names the batch on its second axis."""
    states = {
        name: sizes[1]
        for name, sizes in dims.items()
        if len(sizes) == 3 and [isinstance(size, str) for size in sizes] == [False, True, False]
    }
    for symbol in states.values():
        leading = {name: 0 for name, sizes in dims.items() if sizes[0] == symbol}
        # With a first axis of 1, it may as well be one sequence, whose length another input shares.
        is_certain = _SHORT_BATCH_NAME.fullmatch(symbol) or any(dims[n][0] > 1 for n in states)
        if symbol and leading and is_certain and not _OTHER_AXIS_NAME.search(symbol):
            return Batching({**leading, **{n: 1 for n in states if states[n] == symbol}})
    return None


def _by_first_axis(dims: Dims, unnamed: Mapping[str, int]) -> Batching:
    # Vectors beside larger inputs are often settings, such as scales, so they have no say.
    leading = [sizes[0] for sizes in dims.values() if len(sizes) > 1]
    leading = leading or [sizes[0] for sizes in dims.values()]
    if not leading:
        return Batching({})
    first = leading[0]
    matching = {name: 0 for name, sizes in dims.items() if sizes[0] == first}
    if isinstance(first, str):
        elsewhere = first and any(first in sizes[1:] for sizes in dims.values())
        if elsewhere or _OTHER_AXIS_NAME.search(first):
            return Batching({})
        return Batching({**unnamed, **matching})
    if first and all(size == first or isinstance(size, str) for size in leading):
        return Batching({**unnamed, **matching}, fixed_size=first)
    return Batching({})


def _looks_unbatched(item: Input, input_count: int) -> bool:
    """Whether the shape alone is that of one clip or one colour image."""
    dims = item.dims or ()
    if len(dims) == 1 and input_count == 1:
        size = dims[0]
        if isinstance(size, int):
            return size > 1
        is_signal = item.dtype.kind == "f" or "sample" in size.lower()
        return is_signal and not _SHORT_BATCH_NAME.fullmatch(size)
    if len(dims) == 3 and dims[0] == 3:
        return all(isinstance(size, str) for size in dims[1:]) or dims[1] == dims[2]
    return False


def parse_shapes(texts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Reads the values of `--shape` flags."""
    shapes: dict[str, tuple[int, ...]] = {}
    for text in texts:
        for pair in re.split(r"[,;]", text.strip(",; ")):
            name, _, sizes = (part.strip() for part in pair.rpartition("="))
            sizes = sizes.lower().replace("×", "x")
            if not _SIZES.fullmatch(sizes):
                raise FlagExampleError(
                    f"Cannot read {setting('--shape')} {text!r}. Join whole numbers with x, "
                    "batch included",
                    "shape",
                    ["input=1x3x224x224"],
                )
            shape = tuple(map(int, sizes.split("x")))
            if shapes.setdefault(name, shape) == shape:
                continue
            if name:
                raise RunnerError(
                    f"{setting('--shape')} gives {name!r} twice, with different sizes."
                )
            raise FlagExampleError(
                f"{setting('--shape')} has several shapes with no input name. Join sizes with x, "
                "and name each input",
                "shape",
                ["ids=1x128,mask=1x128"],
            )
    return shapes


def resolve_shapes(
    inputs: Sequence[Input],
    batching: Batching,
    batch: int | None,
    shapes: Mapping[str, tuple[int, ...]],
) -> tuple[int, dict[str, tuple[int, ...]]]:
    """Returns the batch, and each input's whole shape."""
    given = _match_names(inputs, shapes)
    for item in inputs:
        if item.name in given:
            _check_against_model(item, given[item.name], batching)
    if batch is None:
        batch = _batch_of(given, batching) or batching.fixed_size or 1

    symbols = _settle_symbols(inputs, given, batching, batch)
    resolved: dict[str, list[int | str]] = {}
    for item in inputs:
        dims = given.get(item.name, ("", "") if item.dims is None else item.dims)
        resolved[item.name] = [symbols.get(d, d) if isinstance(d, str) else d for d in dims]
        if item.name in batching.axes:
            resolved[item.name][batching.axes[item.name]] = batch
    for item in inputs:
        for axis, size in enumerate(resolved[item.name]):
            if isinstance(size, str):
                label = f"dynamic dimension {size!r}" if size else "dynamic dimension"
                cause = "no stated shape" if item.dims is None else f"a {label} (axis {axis})"
                raise FlagExampleError(
                    f"Input {item.name!r} has {cause}. Say what size to time, for example",
                    "shape",
                    [_example(resolved, given)],
                )
    return batch, {name: tuple(map(int, dims)) for name, dims in resolved.items()}


def describe_shapes(shapes: Mapping[str, tuple[int, ...]], batching: Batching) -> str:
    """Writes the shapes without their batch, as results state them."""
    texts = {
        name: _join([size for axis, size in enumerate(dims) if axis != batching.axes.get(name)])
        for name, dims in shapes.items()
    }
    if len(texts) > 1:
        return ";".join(f"{name}={text}" for name, text in texts.items())
    return next(iter(texts.values()), "scalar")


def _match_names(
    inputs: Sequence[Input], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, tuple[int, ...]]:
    names = [item.name for item in inputs]
    listed = ", ".join(map(repr, names)) or "none"
    if BARE in shapes:
        if len(names) != 1 or len(shapes) != 1:
            raise RunnerError(
                f"{setting('--shape')} {_join(shapes[BARE])} needs an input's name, as in "
                f"NAME={_join(shapes[BARE])}. The model's inputs are: {listed}."
            )
        return {names[0]: shapes[BARE]}
    check_input_names(inputs, shapes)
    return dict(shapes)


def check_input_names(inputs: Sequence[Input], given: Iterable[str]) -> None:
    """Raises RunnerError if one of the given names is not an input of the model."""
    names = [item.name for item in inputs]
    for name in given:
        if name not in names:
            listed = ", ".join(map(repr, names)) or "none"
            raise RunnerError(f"The model has no input {name!r}. Its inputs are: {listed}.")


def _check_against_model(item: Input, shape: tuple[int, ...], batching: Batching) -> None:
    if item.dims is None:
        return
    if len(shape) != len(item.dims):
        raise RunnerError(
            f"Input {item.name!r} has {len(item.dims)} dimensions ({_join(item.dims)}), but "
            f"{setting('--shape')} gives {len(shape)}. Give them all, batch included."
        )
    for axis, (declared, asked) in enumerate(zip(item.dims, shape)):
        if isinstance(declared, int) and declared != asked and axis != batching.axes.get(item.name):
            raise RunnerError(
                f"Axis {axis} of input {item.name!r} is fixed at {declared} "
                f"({_join(item.dims)}), but {setting('--shape')} gives {asked}."
            )


def _batch_of(given: Mapping[str, tuple[int, ...]], batching: Batching) -> int | None:
    sizes = {name: given[name][axis] for name, axis in batching.axes.items() if name in given}
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{size} for {name!r}" for name, size in sizes.items())
        raise RunnerError(
            f"{setting('--shape')} gives different batches: {listed}. Use the same for all."
        )
    if 0 in sizes.values():
        raise RunnerError(
            f"{setting('--shape')} gives a batch of 0. Only the other axes may be empty."
        )
    return next(iter(sizes.values()), None)


def _settle_symbols(
    inputs: Sequence[Input], given: Mapping[str, tuple[int, ...]], batching: Batching, batch: int
) -> dict[str, int]:
    symbols: dict[str, int] = {}
    for item in inputs:
        for axis, (symbol, size) in enumerate(zip(item.dims or (), given.get(item.name, ()))):
            if isinstance(symbol, int) or not symbol or axis == batching.axes.get(item.name):
                continue
            # Both sizes stand if they differ: exporters reuse a name for unrelated axes.
            symbols.setdefault(symbol, size)
    for item in inputs:
        if item.dims and item.name in batching.axes:
            symbol = item.dims[batching.axes[item.name]]
            if isinstance(symbol, str) and symbol:
                symbols[symbol] = batch
    return symbols


def _example(resolved: Mapping[str, list[int | str]], given: Mapping[str, tuple[int, ...]]) -> str:
    """Returns the shortest value for --shape that leaves nothing open."""
    guesses: dict[str, int] = {}
    pairs = []
    for name, dims in resolved.items():
        if name not in given and all(isinstance(d, int) or d in guesses for d in dims):
            continue
        sizes = []
        for axis, size in enumerate(dims):
            if isinstance(size, str):
                guess = (1, 3, 224, 224)[axis] if len(dims) == 4 else 128
                if len(dims) == 4 and dims[3] == 3 and axis == 1:  # channels last
                    guess = 224
                size = guesses.setdefault(size, guess) if size else guess
            sizes.append(size)
        pairs.append(f"{name}={_join(sizes)}")
    return ",".join(pairs)


def _join(dims: Sequence[int | str]) -> str:
    texts = (str(size) if isinstance(size, int) else f"<{size or '?'}>" for size in dims)
    return "x".join(texts) or "scalar"
