"""Finds what is wrong with a run before it waits for the machine.

Another run is timing meanwhile, so nothing here reads weights, downloads or loads a runtime. With
the machine free, the run's own steps find the same faults at once.
"""

from __future__ import annotations

import argparse
import os
import subprocess
from pathlib import Path
from typing import Any

from runners.benchmark.configurations import Configuration, Sweep
from runners.benchmark.interpreters import Interpreters
from runners.errors import RunnerError
from runners.formats.onnx import zoo
from runners.home import runner_home
from runners.terminal import say

# Larger samples are read only once the machine is free.
_MAX_SAMPLES_BYTES = 16 * 2**20
_FIND_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


def version_problem(asked: Configuration, interpreters: Interpreters) -> str | None:
    return asked.version_obstacle(lambda: interpreters.installation(asked.runtime).version)


def _missing(runtime: str, interpreters: Interpreters) -> str | None:
    """Asks a worker only if the module is not there, when it has nothing heavy to import."""
    command = [interpreters.python(runtime), "-c", _FIND_MODULE, runtime]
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
    # These need NumPy and onnx, which the other commands do without.
    from runners.formats import hub
    from runners.formats.input_values import parse_values
    from runners.formats.onnx.input_check import check_inputs, zoo_skeleton
    from runners.formats.onnx.loading import load_model
    from runners.formats.onnx.shapes import parse_shapes
    from runners.formats.onnx.skeleton import skim_skeleton

    parse_shapes(arguments.shape)
    parse_values(arguments.value)
    samples_paths = [path for path in (arguments.inputs, arguments.calibration) if path]
    sizes_bytes = [path.stat().st_size for path in samples_paths]
    if sum(sizes_bytes) > _MAX_SAMPLES_BYTES:
        return
    if arguments.model.startswith(hub.PREFIX):
        cached = hub.cached_path(arguments.model)
        skeleton: Any = cached and skim_skeleton(cached)
    elif zoo.find_name(arguments.model):
        skeleton = zoo_skeleton()
    else:
        path = Path(os.path.expanduser(arguments.model))  # noqa: PTH111 (Path's raises for ~nobody)
        if not os.path.lexists(path):
            load_model(arguments.model, runner_home() / "models")  # This raises with the advice.
        skeleton = skim_skeleton(path)
    if skeleton is not None:
        for samples_path in samples_paths or [None]:
            check_inputs(skeleton, arguments.shape, arguments.value, samples_path)


def check_before_waiting(
    arguments: argparse.Namespace, sweep: Sweep, interpreters: Interpreters
) -> None:
    """Raises RunnerError if nothing could be timed, and warns if only a part could."""
    _check_runtimes(sweep, interpreters)
    _check_inputs(arguments)
