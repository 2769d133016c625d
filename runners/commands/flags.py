"""Declares and parses the flags that several commands share."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from runners.benchmark.load import check_rate
from runners.errors import RunnerError


def parse_request_rate(text: str) -> float:
    try:
        rate_per_s = float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of requests a second") from None
    try:
        check_rate(rate_per_s)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return rate_per_s


def add_python_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="[RUNTIME=]PATH",
        help="the Python, 3.6 or newer with NumPy, in which to run one runtime or all of them "
        "(default: the runner's own); may be repeated",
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
