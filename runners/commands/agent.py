"""Take jobs from the site, time them, and upload the results."""

from __future__ import annotations

import argparse
import math
from importlib.util import find_spec

from runners.agent.loop import Agent
from runners.benchmark.interpreters import Interpreters
from runners.commands.flags import add_python_argument
from runners.errors import RunnerError
from runners.home import runner_home
from runners.terminal import say
from runners.uploads.client import Client, RefusedError

_DEFAULT_CACHE_GIB = 10
_MAX_CACHE_GIB = 10**6


def _parse_size_gib(text: str) -> float:
    try:
        size_gib = float(text)
    except ValueError:
        size_gib = math.nan
    if not 0 <= size_gib <= _MAX_CACHE_GIB:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to {_MAX_CACHE_GIB}")
    return size_gib


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="exit when no job is left")
    add_python_argument(parser)
    parser.add_argument(
        "--cache-gib",
        type=_parse_size_gib,
        default=_DEFAULT_CACHE_GIB,
        metavar="N",
        help=f"how many GiB of downloads to keep between jobs (default: {_DEFAULT_CACHE_GIB})",
    )


def execute(arguments: argparse.Namespace) -> int:
    client = Client.from_environment()
    if client is None:
        raise RunnerError("No site is set: set PARETOBOARD_URL and PARETOBOARD_TOKEN")
    if find_spec("numpy") is None:
        Interpreters(arguments.python).restart_with_packages(arguments.argv, ["numpy"])
        raise RunnerError("Checking a job's outputs needs NumPy for this Python: pip install numpy")

    cache_bytes = int(arguments.cache_gib * 2**30)
    try:
        Agent(client, runner_home(), arguments.python, cache_bytes, arguments.once).run()
    except RefusedError as error:
        if error.status not in (401, 403):
            raise
        raise RunnerError(f"The site refused PARETOBOARD_TOKEN. {error}") from None
    except KeyboardInterrupt:
        say("Stopped.")
        # Being stopped is how a service ends, but `--once` has left jobs undone.
        if arguments.once:
            raise
    return 0
