"""What the worker needs from a runtime."""

from abc import ABC, abstractmethod
from typing import Any, Callable, Dict, List

from runners.worker.messages import Facts, Request
from runners.worker.timing import Budget

Arrays = Dict[str, Any]
# Called with what is being done, the steps done and the steps in all. It renews the deadline.
Progress = Callable[[str, int, int], None]


class BackendError(Exception):
    """A failure whose message is ready for the user."""


class Backend(ABC):
    # Set by `load` if it found an earlier process's work, and so its time is no compile time.
    was_built_before = False

    def __init__(self, request: Request, inputs: Arrays) -> None:
        """Every later call's inputs have the names, shapes and types of these."""
        self.request = request
        self.inputs = inputs

    @staticmethod
    @abstractmethod
    def version() -> str:
        """The runtime's version."""

    @staticmethod
    @abstractmethod
    def device_kinds() -> List[str]:
        """The kinds of device that this installation was built to use."""

    def build(self, progress: Progress) -> Facts:
        """Tunes and compiles into `artefact_dir`. Only for a runtime that `builds_once`."""
        raise NotImplementedError

    @abstractmethod
    def load(self) -> None:
        """Gets ready to infer: loads what was built, or else compiles the model."""

    @abstractmethod
    def infer(self, inputs: Arrays) -> List[Any]:
        """Runs one batch from host arrays to host arrays, returning once the device is done."""

    def time_itself(self, budget: Budget) -> Dict[str, Any]:
        """Returns what `time_calls` would. Only for a runtime that `times_itself`."""
        raise NotImplementedError

    @abstractmethod
    def settings(self) -> Dict[str, Any]:
        """The options in effect, read back from the runtime after loading."""

    def inspect(self) -> Facts:
        """Finds out what really ran. Called after timing, so it may be slow."""
        return {}

    def profile(self, budget: Budget) -> Dict[str, Any]:
        """Times each kernel, warm-up aside. It has a process to itself, with nothing loaded.

        It returns `clock`, `calls`, `call_ms` and `notes`, as protocol.Profile has them, and
        `kernels` in the order that they ran. tool_output/kernels.py says what a kernel holds.
        """
        raise BackendError("This runtime can't be profiled.")
