"""Try every runtime, precision, profiler and sensor here, and write a report to share."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Iterator

from runners.benchmark.interpreters import Interpreters, can_prepare_models
from runners.commands.flags import add_python_argument, check_output_path
from runners.commands.selftest.report import (
    SelftestOutcome,
    count_verdicts,
    describe_error,
    format_report,
)
from runners.commands.selftest.sensors import check_sensors
from runners.devices.base import Device
from runners.devices.discovery import find_devices
from runners.devices.install import install_hint
from runners.errors import RunnerError
from runners.home import runner_home, work_folder
from runners.lock import timing_lock
from runners.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("paretoboard-selftest.json"),
        metavar="FILE",
        help="where to write the report (default: %(default)s)",
    )
    add_python_argument(parser)


def _run_tests(
    devices: list[Device], interpreters: Interpreters, folder: Path, versions: dict[str, str]
) -> Iterator[SelftestOutcome]:
    """Yields each outcome as it is found, and adds the runtimes that are tried to `versions`."""
    # This is imported here because it needs NumPy and onnx, and the other commands don't.
    from runners.commands.selftest.runtimes import check_runtimes, plan_configurations

    configurations, unusable = plan_configurations(devices, interpreters)
    for configuration in configurations:
        versions[configuration.runtime] = str(
            interpreters.installation(configuration.runtime).version
        )
    yield from unusable
    if not configurations:
        yield SelftestOutcome(
            "all", None, "runtimes", "fail", "No runtime can run here. See `doctor`."
        )
    # The sensors go first, while the devices are still idle.
    for device in devices:
        try:
            yield from check_sensors(device)
        except Exception as error:  # One broken driver must not hide the other tests.
            yield SelftestOutcome(device.label, None, "sensors", "fail", describe_error(error))
    yield from check_runtimes(configurations, interpreters, folder)


def execute(arguments: argparse.Namespace) -> int:
    output: Path = arguments.output
    check_output_path(output)
    devices, interpreters = find_devices(), Interpreters(arguments.python)
    if not can_prepare_models():
        interpreters.restart_with_packages(arguments.argv)
        hint = install_hint("onnx", devices)
        raise RunnerError(f"The self-test needs NumPy and onnx for this Python: {hint}")

    outcomes: list[SelftestOutcome] = []
    versions: dict[str, str] = {}
    is_complete = False
    waiting_message = "Another run has this machine. Waiting for it to end."
    try:
        with timing_lock(lambda: say(waiting_message)), work_folder(runner_home()) as folder:
            for outcome in _run_tests(devices, interpreters, folder, versions):
                outcomes.append(outcome)
                print(outcome, flush=True)
        is_complete = True
    finally:
        output.write_text(format_report(devices, versions, outcomes, not is_complete))
        counts = ", ".join(
            f"{count} {verdict}" for verdict, count in count_verdicts(outcomes).items()
        )
        print(f"\n{counts or 'Nothing was tried'}. The report is in {output}.")
    return int(any(outcome.verdict == "fail" for outcome in outcomes))
