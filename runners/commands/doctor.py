"""List this machine's devices and runtimes, what is missing, and what would spoil a measurement."""

from __future__ import annotations

import argparse
import contextlib
import platform
import sys
import textwrap
from typing import Iterator

from runners import __version__
from runners.benchmark.disturbance import HIGH_LOAD_SHARE, current_load_share
from runners.benchmark.interpreters import Installation, Interpreters, can_prepare_models
from runners.benchmark.vela import results
from runners.commands.flags import add_python_argument
from runners.devices.base import Device
from runners.devices.discovery import find_devices, why_absent
from runners.devices.install import install_hint
from runners.errors import RunnerError
from runners.home import runner_home
from runners.terminal import count_results
from runners.tool_output.vela import VELA
from runners.uploads.client import Client
from runners.uploads.report import Reviews, describe_other_spools
from runners.uploads.spool import NO_SITE, Spool
from runners.worker.runtimes import REFERENCE_RUNTIME, RUNTIMES
from runners.worker.runtimes.base import BROKEN

_INDENT = " " * 14
_WITHOUT_REFERENCE = "Without it, every runtime's outputs go unchecked, and there is no int8."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_python_argument(parser)


def _entry(name: str, *lines: str | None) -> str:
    body = textwrap.indent("\n".join(filter(None, lines)), _INDENT)
    return f"  {name:<12}{body[len(_INDENT) :]}"


def _devices(devices: list[Device]) -> Iterator[str]:
    for device in devices:
        sensor = device.power_sensor()
        power = f"power: measured ({sensor.scope})" if sensor else "power: not measured"
        state = " ".join(f"{name}={value}" for name, value in device.options().items())
        yield _entry(device.label, f"{device.hardware_name}; {power}", state)


def _missing(found: Installation, hint: str | None) -> list[str | None]:
    """A back end knows nothing of the devices, so the hint for them replaces its command."""
    # A broken installation comes with its own repair.
    if hint is None or found.problem_code == BROKEN:
        return [f"missing: {found.problem}"]
    return [f"missing: {found.cause}", hint]


def _runtimes(devices: list[Device], interpreters: Interpreters) -> Iterator[str]:
    for name, runtime in RUNTIMES.items():
        suited = [device for device in devices if device.kind in runtime.device_kinds]
        if not suited:
            yield _entry(name, f"no device here for it: {why_absent(runtime.device_kinds[0])}")
            continue
        found, hint = interpreters.installation(name), install_hint(name, devices)
        if found.problem:
            consequence = _WITHOUT_REFERENCE if name == REFERENCE_RUNTIME else None
            yield _entry(name, *_missing(found, hint), consequence)
            continue
        usable = (
            ", ".join(d.label for d in suited if d.kind in found.device_kinds) or "no device here"
        )
        unusable = ", ".join(d.label for d in suited if d.kind not in found.device_kinds)
        gap = f"this build can't use {unusable}: {hint}" if unusable else None
        yield _entry(name, f"{found.version}, for {usable}", gap)
    # No device needs Vela, so it is never missing.
    with contextlib.suppress(RunnerError):
        version = results.inspect(interpreters.python(VELA))["version"]
        yield _entry(VELA, f"{version}, for estimates of .tflite files on Ethos-U")
    if not can_prepare_models():
        yield _entry(
            "onnx", "missing: `run` needs it to prepare models", install_hint("onnx", devices)
        )


def _site() -> Iterator[str]:
    spool = Spool(runner_home() / "spool", NO_SITE)
    try:
        if client := Client.from_environment():
            spool = Spool(spool.root, client.url)
            yield _entry("address", client.check())
            reviews = Reviews(spool.root, client)
            news, count = list(reviews.news()), reviews.pending_count()
            if news or count:
                yield _entry(
                    "reviews",
                    f"{count_results(count)} awaiting review, of those sent from here",
                    *news,
                )
        else:
            yield _entry("address", "none: set PARETOBOARD_URL to upload")
    except RunnerError as error:
        yield _entry("address", str(error))
    waiting = f"{count_results(len(spool.waiting()))} waiting in {spool.folder}"
    yield _entry("spool", waiting, *describe_other_spools(spool))


def _advice(devices: list[Device]) -> Iterator[str]:
    if (share := current_load_share()) > HIGH_LOAD_SHARE:
        yield (
            f"The load is high: other work is using {share:.0%} of the CPUs. Stop it, or wait for "
            "it to end. `top` shows what is running."
        )
    for device in devices:
        yield from device.advice()


def execute(arguments: argparse.Namespace) -> int:
    devices, interpreters = find_devices(), Interpreters(arguments.python)
    advice = dict.fromkeys(_advice(devices))
    print(f"Runner {__version__}, on Python {platform.python_version()} ({sys.executable})")
    for title, lines in {
        "Devices": _devices(devices),
        "Runtimes": _runtimes(devices, interpreters),
        "Site": _site(),
        "What would spoil a measurement": [f"  {line}" for line in advice or ["nothing found"]],
    }.items():
        print(f"\n{title}")
        for line in lines:
            print(line, flush=True)
    return 0
