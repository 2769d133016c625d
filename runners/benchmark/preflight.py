"""Finds what is wrong with a run before it waits for the machine.

Another run is timing meanwhile, so nothing here reads weights, downloads or loads a runtime. With
the machine free, the run's own steps find the same faults at once.
"""

from __future__ import annotations

import argparse
import subprocess
from typing import Sequence

from runners.benchmark.configurations import Configuration, Sweep
from runners.benchmark.interpreters import Interpreters
from runners.benchmark.targets import ALL
from runners.benchmark.vela import VELA_FORMATS
from runners.errors import RunnerError
from runners.formats import FORMATS
from runners.formats.input_values import parse_values
from runners.formats.loading import format_of_spec, skim_model
from runners.formats.shapes import parse_shapes
from runners.home import runner_home
from runners.terminal import say
from runners.tool_output.vela import VELA
from runners.worker.runtimes import RUNTIMES

# Larger samples are read only once the machine is free.
_MAX_SAMPLES_BYTES = 16 * 2**20
_FIND_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


def version_problem(asked: Configuration, interpreters: Interpreters) -> str | None:
    return asked.version_obstacle(lambda: interpreters.installation(asked.runtime).version)


def check_format(spec: str, runtimes: Sequence[str]) -> list[str]:
    """Returns the runtimes that can time this model, or raises if one that was named can't."""
    name = format_of_spec(spec)
    able = [runtime for runtime, entry in RUNTIMES.items() if name in entry.formats]
    unable = [runtime for runtime in runtimes if runtime not in (*able, ALL)]
    if able and not unable:
        return able
    readers = [*able, VELA] if name in VELA_FORMATS else able
    who = f"only --runtime {' or '.join(readers)}" if readers else "no runtime"
    message = f"{spec} is in the {FORMATS[name].title} format, which {who} reads."
    for runtime in unable:
        titles = " or ".join(FORMATS[taken].title for taken in RUNTIMES[runtime].formats)
        message += f" {runtime} needs {titles}."
    raise RunnerError(message)


def _missing(runtime: str, interpreters: Interpreters) -> str | None:
    """Asks a worker only if the module is not there, when it has nothing heavy to import."""
    if module := RUNTIMES[runtime].module:
        command = [interpreters.python(runtime), "-c", _FIND_MODULE, module]
        if subprocess.run(command, capture_output=True).returncode == 0:
            return None
    return interpreters.installation(runtime).problem


def _check_runtimes(sweep: Sweep, interpreters: Interpreters) -> None:
    missing = {name: _missing(name, interpreters) for name in dict(sweep.targets)}
    problems = [
        missing[asked.runtime] or version_problem(asked, interpreters)
        for asked in sweep.configurations()
    ]
    distinct = dict.fromkeys(filter(None, problems))
    if all(problems):
        raise RunnerError(" ".join(distinct))
    for problem in distinct:
        say(f"warning: {problem}")


def _check_inputs(arguments: argparse.Namespace) -> None:
    parse_shapes(arguments.shape)
    parse_values(arguments.value)
    samples_paths = [path for path in (arguments.inputs, arguments.calibration) if path]
    sizes_bytes = [path.stat().st_size for path in samples_paths]
    if sum(sizes_bytes) > _MAX_SAMPLES_BYTES:
        return
    if graph := skim_model(arguments.model, runner_home() / "models"):
        for samples_path in samples_paths or [None]:
            graph.check_inputs(arguments.shape, arguments.value, samples_path)


def check_before_waiting(
    arguments: argparse.Namespace, sweep: Sweep, interpreters: Interpreters
) -> None:
    """Raises RunnerError if nothing could be timed, and warns if only a part could."""
    _check_runtimes(sweep, interpreters)
    _check_inputs(arguments)
