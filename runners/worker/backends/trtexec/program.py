"""Finds trtexec, learns which flags it takes, and runs it."""

import os
import re
import shutil
import signal
import subprocess
import time
from functools import lru_cache
from pathlib import Path
from typing import FrozenSet, List, NamedTuple, Optional, Tuple

from runners.worker.backends.base import BackendError

_JETSON_PATH = "/usr/src/tensorrt/bin/trtexec"
_MAX_CAUSES = 4


class Log(NamedTuple):
    lines: List[Tuple[float, str]]  # each with the `time.time()` at which it arrived

    @property
    def text(self) -> str:
        return "".join(line for _, line in self.lines)

    def time_of_s(self, words: str) -> Optional[float]:
        return next((time_s for time_s, line in self.lines if words in line), None)


class Program(NamedTuple):
    path: str
    version: str
    flags: FrozenSet[str]  # Any other is fatal.

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    def offered(self, *flags: str) -> List[str]:
        """Those of these flags, with or without values, that this release knows."""
        return [flag for flag in flags if flag.partition("=")[0] in self.flags]

    def run(self, arguments: List[str], folder: Path) -> Log:
        return _run([self.path, *arguments], folder)


def cause_of(log: str) -> str:
    """The first errors, since later ones only say which step gave up."""
    errors = re.findall(r"(?:\[[EF]\] (?:\[TRT\] )?|^(?=ERROR: |Cuda failure))(.*\S)", log, re.M)
    distinct = sorted(set(errors), key=errors.index)[:_MAX_CAUSES]
    lines = [line for line in log.splitlines() if line.strip() and not line.startswith("&&&&")]
    return " / ".join(distinct or lines[-1:])


def _run(command: List[str], folder: Optional[Path]) -> Log:
    try:
        process = subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError as error:
        raise BackendError(f"trtexec can't be started: {error.strerror}.") from error
    with process:
        log = Log([(time.time(), line.decode(errors="replace")) for line in process.stdout or ()])
    if process.returncode == -signal.SIGKILL:
        raise BackendError("trtexec was killed, most likely for running out of memory.")
    if process.returncode < 0:
        name = signal.Signals(-process.returncode).name
        raise BackendError(f"trtexec crashed ({name}): {cause_of(log.text)}")
    if process.returncode or "&&&& FAILED" in log.text:
        raise BackendError(f"trtexec failed: {cause_of(log.text)}")
    return log


def banner_version(log: str) -> Optional[str]:
    """v8201 is 8.2.1, and v101600 is 10.16.0. Release 7 has no number in its banner."""
    banner = re.search(r"\[TensorRT v(?:(\d\d)(\d\d)(\d\d)|(\d)(\d)(\d\d))\]", log)
    return ".".join(str(int(part)) for part in banner.groups() if part) if banner else None


def _linked_version(path: str) -> Optional[str]:
    """libnvinfer.so.7 is a link to a file with the whole version in its name."""
    if not shutil.which("ldd"):
        return None
    listing = subprocess.run(["ldd", path], stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    link = re.search(r"libnvinfer\.so\S* => (/\S+)", listing.decode(errors="replace"))
    found = re.search(r"\.so\.(\d[\d.]*)$", os.path.realpath(link.group(1))) if link else None
    return found.group(1) if found else None


def _find() -> str:
    chosen = os.environ.get("PARETOBOARD_TRTEXEC")
    path = shutil.which(chosen) if chosen else shutil.which("trtexec") or shutil.which(_JETSON_PATH)
    if path:
        return str(Path(path).absolute())
    if chosen:
        raise BackendError("PARETOBOARD_TRTEXEC must be the full path of the trtexec program.")
    raise BackendError(
        "TensorRT's trtexec was not found. If it is installed, set PARETOBOARD_TRTEXEC to its "
        "path. Run: sudo apt install tensorrt (from JetPack's or NVIDIA's repository; pip's "
        "package lacks it)."
    )


@lru_cache(maxsize=None)
def find_program() -> Program:
    path = _find()
    manual = _run([path, "--help"], None).text
    # Descriptions mention flags too, some of them long gone, but are indented further.
    flags = frozenset(re.findall(r"^ {0,4}(--\w+)", manual, re.M))
    if not {"--exposeDMA", "--exportTimes", "--loadInputs"} <= flags:
        raise BackendError("This is not the trtexec of TensorRT 7 or later.")
    return Program(path, banner_version(manual) or _linked_version(path) or "7", flags)
