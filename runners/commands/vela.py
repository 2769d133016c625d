"""What `run` does for `--runtime vela`."""

from __future__ import annotations

import argparse
import hashlib
import itertools
import os
import re
from pathlib import Path
from typing import Any

from runners.benchmark.vela import VELA
from runners.benchmark.vela import results as compiler
from runners.benchmark.vela.options import make_setup
from runners.benchmark.vela.results import estimate
from runners.errors import RunnerError
from runners.protocol.result import Model, ResultDocument

_SIGNATURE = b"TFL3"
# Vela takes the shapes and the batch from the file, and runs nothing.
_UNUSED = (
    "shape",
    "value",
    "inputs",
    "calibration",
    "device",
    "batch",
    "threads",
    "fusion",
    "tune",
)


def _path(model: str) -> Path:
    return Path(os.path.expanduser(model)).absolute()  # noqa: PTH111 (Path's raises for ~nobody)


def _is_tflite(model: str) -> bool:
    try:
        with _path(model).open("rb") as file:
            return file.read(8)[4:] == _SIGNATURE
    except (OSError, ValueError):
        return False


def is_asked_for(arguments: argparse.Namespace) -> bool:
    if VELA in arguments.runtime:
        return True
    if arguments.model.lower().endswith(".tflite") or (
        _path(arguments.model).is_file() and _is_tflite(arguments.model)
    ):
        raise RunnerError(
            f"{arguments.model} is a TensorFlow Lite file, which only --runtime vela reads. "
            "The other runtimes need ONNX."
        )
    return False


def _check(arguments: argparse.Namespace) -> None:
    if arguments.runtime != [VELA]:
        raise RunnerError("--runtime vela can't be joined with others, which read ONNX.")
    for flag in _UNUSED:
        value = getattr(arguments, flag)
        if any(value) if isinstance(value, list) else value:
            hint = " Choose the NPU with --option vela:accelerator=NAME." * (flag == "device")
            raise RunnerError(f"--{flag} is not for --runtime vela, which runs nothing.{hint}")
    if arguments.precision not in ([None], ["int8"]):
        raise RunnerError("--runtime vela estimates only int8, and converts nothing.")
    for runtime, name, _ in arguments.option:
        if runtime != VELA:
            raise RunnerError(f"--option {name} is for --runtime {runtime}")
    if _is_tflite(arguments.model):
        return
    if not arguments.model.lower().endswith(".tflite") or arguments.model.startswith("hf:"):
        raise RunnerError(
            f"Vela reads only int8 .tflite files on this machine, and {arguments.model} is not "
            "one. For an ONNX model, the site has an estimate of its own, at /models/NAME/ethos-u/."
        )
    if not _path(arguments.model).is_file():
        raise RunnerError(f"There is no file {arguments.model}.")
    # If it can't be read, that is the error to give.
    _path(arguments.model).open("rb").close()
    raise RunnerError(f"{arguments.model} is corrupt, or not a TensorFlow Lite file.")


def _describe(path: Path, name: str | None, inputs: list[Any]) -> tuple[Model, int]:
    """The model and its batch."""
    leading = {dims[0] if len(dims) > 1 else None for _, dims in inputs}
    batch = leading.pop() if len(leading) == 1 else None
    shapes = ["x".join(map(str, dims[1:] if batch else dims)) or "scalar" for _, dims in inputs]
    if len(inputs) > 1:
        names = [re.sub(r"[=;\x00-\x1f\x7f]", "_", label) or "input" for label, _ in inputs]
        shapes = list(map("=".join, zip(names, shapes)))
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    try:
        shape = ";".join(shapes) or None
        return Model(name or path.stem, shape=shape, source="file", file_sha256=digest), batch or 1
    except ValueError as error:
        raise RunnerError(f"{path}: the model's {error}") from None


def estimate_all(arguments: argparse.Namespace, python: str) -> tuple[list[ResultDocument], bool]:
    """Returns a result for each combination of options, and whether the user cut them short."""
    _check(arguments)
    path = _path(arguments.model)
    found = compiler.inspect(python, path)
    if found["is_compiled"]:
        raise RunnerError(f"Vela has compiled {path} already. Give the file it was made from.")
    model, batch = _describe(path, arguments.name, found["inputs"])
    options = {name: values for _, name, values in arguments.option}
    setups = [
        make_setup(dict(zip(options, values)), found["sections"])
        for values in itertools.product(*options.values())
    ]
    results: list[ResultDocument] = []
    for setup in setups:
        try:
            results.append(estimate(path, model, batch, setup, python, found["version"]))
        except KeyboardInterrupt:
            return results, True
    return results, False
