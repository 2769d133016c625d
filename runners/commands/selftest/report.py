"""Writes the self-test's report, with everything removed that could identify its author."""

from __future__ import annotations

import contextlib
import getpass
import json
import os
import platform
import re
from collections import Counter
from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, Sequence

from runners import __version__
from runners.devices.base import Device
from runners.devices.system import ROOT, machine_id
from runners.home import runner_home

# `unchecked` means that it ran, but that there was no second source to compare it with.
SelftestVerdict = Literal["pass", "fail", "unchecked", "skip"]

# Only these facts are shared, so that a fact added to the devices later stays out by default.
_SHARED_FACTS = (
    *("os", "cpus_usable", "cpu_cores_usable", "cpu_governor", "virtual_machine", "memory_bytes"),
    *("gpu_driver", "gpu_driver_cuda", "compute_capability", "gpu_memory_bytes", "gpu_mig"),
    *("jetpack", "l4t", "kernel_driver", "power_method"),
)
_PATH = re.compile(r"""[^\s'"`(]*/[^\s'"`)]*""")
_LIBRARY = re.compile(r"lib[\w+-]+\.so[.\d]*:?")
# E-mail addresses, UUIDs, and the long hexadecimal or decimal numbers of hashes and serials.
_IDENTIFIER = re.compile(r"\S+@\S+|[0-9a-f]{8}(?:-[0-9a-f]{4,12}){4}|[0-9a-f]{12,}", re.IGNORECASE)


@dataclass(frozen=True)
class SelftestOutcome:
    """This is the verdict on one test, such as one precision of a runtime or one sensor."""

    device: str
    runtime: str | None
    test: str
    verdict: SelftestVerdict
    detail: str

    def __str__(self) -> str:
        subject = " ".join(filter(None, [self.device, self.runtime, self.test]))
        return f"{self.verdict:<10}{subject}: {self.detail}"


def describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


class Redactor:
    """Removes what could identify a person or a machine from other programs' messages."""

    def __init__(self) -> None:
        host = platform.node()
        names = [host, host.partition(".")[0], machine_id(ROOT), Path.home().name]
        # A container's user may have no name.
        with contextlib.suppress(KeyError, OSError):
            names.append(getpass.getuser())
        names += [value for name, value in os.environ.items() if re.search("TOKEN$|_KEY$", name)]
        # Short values are switches such as "1", and would take figures out of the report.
        words = sorted((name for name in names if len(name) > 1), key=len, reverse=True)
        self._names = re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, words))})(?![^\W_])")
        # A folder's name may have spaces in it, where the pattern for paths would stop.
        folders = {str(folder) for folder in (Path.home(), Path.cwd(), runner_home())} - {"/"}
        self._folders = sorted(folders, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for folder in self._folders:
            text = text.replace(folder, "/")
        text = _PATH.sub(self._without_folders, text)
        return self._names.sub("<name>", _IDENTIFIER.sub("<id>", text))

    @staticmethod
    def _without_folders(path: re.Match[str]) -> str:
        """Keeps a library's name, since that is often the whole cause of a failure."""
        name = path[0].rpartition("/")[2]
        return name if _LIBRARY.fullmatch(name) else "<path>"


def _describe_device(device: Device, redact: Redactor) -> dict[str, Any]:
    try:
        environment = device.environment()
    except Exception as error:  # A failing driver is what the report is for.
        return {"device": device.label, "error": redact(describe_error(error))}
    facts = {name: environment.get(name) for name in _SHARED_FACTS}
    facts = {"hardware": device.hardware_name, **facts}
    shared = {
        name: redact(value) if isinstance(value, str) else value for name, value in facts.items()
    }
    return {
        "device": device.label,
        **{name: value for name, value in shared.items() if value is not None},
    }


def count_verdicts(outcomes: Sequence[SelftestOutcome]) -> dict[str, int]:
    return dict(Counter(outcome.verdict for outcome in outcomes))


def format_report(
    devices: Sequence[Device],
    versions: dict[str, str],
    outcomes: Sequence[SelftestOutcome],
    was_interrupted: bool,
) -> str:
    """Returns the report as JSON, with names, paths and identifiers removed."""
    redact = Redactor()
    report = {
        "runner": __version__,
        "python": platform.python_version(),
        "date": datetime.now(timezone.utc).date().isoformat(),
        "interrupted": was_interrupted,
        "counts": count_verdicts(outcomes),
        "devices": [_describe_device(device, redact) for device in devices],
        "runtimes": {name: redact(version) for name, version in versions.items()},
        "tests": [{**asdict(outcome), "detail": redact(outcome.detail)} for outcome in outcomes],
    }
    return json.dumps(report, indent=2) + "\n"
