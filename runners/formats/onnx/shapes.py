"""Settles every input's shape from the model, `--shape` and `--batch`."""

from __future__ import annotations

import re
import shlex
from typing import Iterable, Mapping, Sequence

from runners.errors import RunnerError
from runners.formats.onnx.signature import Batching, Input

BARE = ""  # the key of a shape that was given without an input's name

_SIZES = re.compile(r"[0-9]{1,18}(x[0-9]{1,18})*")


def parse_shapes(texts: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """Reads the values of `--shape` flags."""
    shapes: dict[str, tuple[int, ...]] = {}
    for text in texts:
        for pair in re.split(r"[,;]", text.strip(",; ")):
            name, _, sizes = (part.strip() for part in pair.rpartition("="))
            sizes = sizes.lower().replace("×", "x")
            if not _SIZES.fullmatch(sizes):
                raise RunnerError(
                    f"Cannot read --shape {text!r}. Join whole numbers with x, "
                    "batch included: --shape input=1x3x224x224"
                )
            shape = tuple(map(int, sizes.split("x")))
            if shapes.setdefault(name, shape) != shape:
                raise RunnerError(
                    f"--shape gives {name!r} twice, with different sizes."
                    if name
                    else "--shape has several shapes with no input name. Join sizes with x, "
                    "and name each input: --shape ids=1x128,mask=1x128"
                )
    return shapes


def resolve_shapes(
    inputs: Sequence[Input],
    batching: Batching,
    batch: int | None,
    shapes: Mapping[str, tuple[int, ...]],
) -> tuple[int, dict[str, tuple[int, ...]]]:
    """The batch, and each input's whole shape."""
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
                raise RunnerError(
                    f"Input {item.name!r} has {cause}. Say what size to time, for example: "
                    f"--shape {_example(resolved, given)}"
                )
    return batch, {name: tuple(map(int, dims)) for name, dims in resolved.items()}


def describe_shapes(shapes: Mapping[str, tuple[int, ...]], batching: Batching) -> str:
    """The shapes without their batch, as results state them."""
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
                f"--shape {_join(shapes[BARE])} needs an input's name, as in "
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
            f"--shape gives {len(shape)}. Give them all, batch included."
        )
    for axis, (declared, asked) in enumerate(zip(item.dims, shape)):
        if isinstance(declared, int) and declared != asked and axis != batching.axes.get(item.name):
            raise RunnerError(
                f"Axis {axis} of input {item.name!r} is fixed at {declared} "
                f"({_join(item.dims)}), but --shape gives {asked}."
            )


def _batch_of(given: Mapping[str, tuple[int, ...]], batching: Batching) -> int | None:
    sizes = {name: given[name][axis] for name, axis in batching.axes.items() if name in given}
    if len(set(sizes.values())) > 1:
        listed = ", ".join(f"{size} for {name!r}" for name, size in sizes.items())
        raise RunnerError(f"--shape gives different batches: {listed}. Use the same for all.")
    if 0 in sizes.values():
        raise RunnerError("--shape gives a batch of 0. Only the other axes may be empty.")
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
    """A value for --shape that leaves nothing open, and is no longer than it has to be."""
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
    return shlex.quote(",".join(pairs))


def _join(dims: Sequence[int | str]) -> str:
    texts = (str(size) if isinstance(size, int) else f"<{size or '?'}>" for size in dims)
    return "x".join(texts) or "scalar"
