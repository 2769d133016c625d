"""What a measurement needs of a model, whether it was prepared here or by the site.

This needs NumPy but not onnx, which an agent does without.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np

from runners.benchmark.effort import Effort
from runners.benchmark.interpreters import Interpreters
from runners.formats.workload import Workload
from runners.outputs.comparison import read_outputs
from runners.outputs.rankings import Ranking
from runners.protocol.outline import Outline
from runners.protocol.result import Check, Model
from runners.worker.runtimes.base import Progress

if TYPE_CHECKING:
    from runners.formats.onnx.samples import Samples


class PreparationError(Exception):
    """The configurations that need this can't be run. Others may be."""


@dataclass(frozen=True)
class Reference:
    outputs: list[Any] | None
    # Why there are no outputs.
    excuse: str = ""
    checks: tuple[Check, ...] = ()
    rankings: tuple[Ranking, ...] = ()


class Supply(ABC):
    # The owner's own samples, where they gave any.
    inputs: Samples | None = None
    calibration: Samples | None = None

    def __init__(
        self, effort: Effort, interpreters: Interpreters, default_threads: int, folder: Path
    ) -> None:
        self.effort, self.interpreters = effort, interpreters
        self.default_threads, self.folder = default_threads, folder

    @abstractmethod
    def workload(self, batch: int | None) -> Workload: ...

    @abstractmethod
    def reference(self, workload: Workload) -> Reference: ...

    @abstractmethod
    def variant(self, workload: Workload, name: str) -> tuple[Path, list[str]]:
        """A converted file, and notes about it. See formats/onnx/conversion.py for the names."""

    @abstractmethod
    def outline(self, workload: Workload, path: Path) -> Outline:
        """Of the workload's file or a variant. Raises PreparationError if there is none."""

    @abstractmethod
    def describe(self, workload: Workload | None) -> Model:
        """The model, as a result names it."""

    @abstractmethod
    def _run_worker(self, request: dict[str, Any], **options: Any) -> dict[str, Any]: ...

    def input_options(self) -> dict[str, str]:
        """The options that tell results apart by the values and samples that the user gave."""
        return {}

    def samples_path(self, samples: Samples) -> str:
        path = self.folder / f"samples-{samples.sha256}.npz"
        if not path.exists():
            np.savez(path, *samples.arrays.values())
        return str(path)

    def work(
        self,
        task: str,
        workload: Workload,
        python: str | None = None,
        variables: Mapping[str, str] | None = None,
        progress: Progress | None = None,
        deadline_s: float | None = None,
        **fields: Any,
    ) -> dict[str, Any]:
        """Runs a worker. Without `fields`, it is the reference: unoptimised, on the CPU."""
        path = str(workload.model_path.absolute())
        request = {
            "task": task,
            "runtime": "onnxruntime",
            "device": {"kind": "cpu"},
            "fusion": "off",
            "threads": self.default_threads,
            "precision": workload.precision,
            "options": {},
            "model_path": path,
            "source_path": path,
            "inputs_path": str(workload.inputs_path),
            "input_names": workload.input_names,
            "batched": dict(workload.batch_axes),
            "outputs_path": str(self.folder / "outputs.npz"),
            **fields,
        }
        return self._run_worker(
            request,
            python=python or self.interpreters.python_for_preparing(),
            folder=self.folder,
            deadline_s=deadline_s or self.effort.deadline_s,
            variables=variables,
            progress=progress,
        )

    def last_outputs(self) -> list[Any]:
        return read_outputs(self.folder / "outputs.npz")
