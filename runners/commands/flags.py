"""Parsers for the values of flags."""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path
from typing import Callable, Iterable, Mapping, TypeVar

from runners.errors import RunnerError
from runners.protocol import MAX_COUNT
from runners.sweep import CUDA_OPTIONS, TVM_OPTIONS
from runners.under_load import check_rate
from runners.vela import VELA
from runners.vela import options as vela
from runners.worker.backends import RUNTIMES

T = TypeVar("T")


def count_from(least: int, most: int = MAX_COUNT) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {most}"
            )
        return int(text)

    return parse


def request_rate(text: str) -> float:
    try:
        rate_per_s = float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of requests a second") from None
    try:
        check_rate(rate_per_s)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return rate_per_s


def one_of(choices: Iterable[str]) -> Callable[[str], str]:
    allowed = list(choices)

    def parse(text: str) -> str:
        if text.lower() not in allowed:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of: {', '.join(allowed)}")
        return text.lower()

    return parse


def list_of(parse: Callable[[str], T]) -> Callable[[str], list[T]]:
    return lambda text: list(dict.fromkeys(parse(part.strip()) for part in text.split(",")))


def runtime_option(text: str) -> tuple[str, str, list[str]]:
    """Reads `[RUNTIME:]NAME=VALUES`. Other runtimes' back ends check their own names."""
    key, _, values = text.partition("=")
    runtime, _, name = key.rpartition(":")
    default = VELA if name.lower() in vela.NAMES else "onnxruntime"
    runtime = one_of((*RUNTIMES, VELA))(runtime or default)
    if runtime == VELA:
        return (runtime, *vela.parse_option(name, values))
    if runtime in ("onnxruntime", "tvm"):
        known: Mapping[str, Iterable[str]] = TVM_OPTIONS if runtime == "tvm" else CUDA_OPTIONS
        name = one_of(known)(name)
        return runtime, name, list_of(one_of(known[name]))(values)
    if not re.fullmatch(r"\w{1,60}=\w{1,60}(,\w{1,60})*", f"{name}={values}"):
        raise argparse.ArgumentTypeError(f"{text!r} is not like {runtime}:NAME=VALUE")
    return runtime, name, list_of(str)(values)


def add_python_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="[RUNTIME=]PATH",
        help="the Python that has a runtime, or all of them (default: this one); may be repeated",
    )


def add_public_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--public",
        action="store_true",
        help="publish the model's name and results, if the name is new to the site "
        "(default: a new name is private)",
    )


def check_output_path(path: Path) -> None:
    """Raises RunnerError unless `--output` names a file that can be written."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise RunnerError(f"--output: can't write to {path}")
