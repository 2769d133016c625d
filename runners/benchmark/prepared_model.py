"""What a measurement needs of a model, whether it was prepared here or by the site.

This needs NumPy but not onnx, which an agent does without.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Mapping

import numpy as np

from runners.benchmark.effort import Effort
from runners.benchmark.interpreters import Interpreters
from runners.formats.samples import Samples
from runners.formats.workload import Reference, Workload
from runners.outputs.comparison import read_outputs
from runners.protocol.outline import Outline
from runners.protocol.result import Model
from runners.worker.runtimes.base import Progress


class PreparedModel(ABC):
    """Gives a measurement its workload, reference and converted files, and starts its workers."""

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
        """Returns a converted file and notes about it. The format's converter defines the names."""

    @abstractmethod
    def outline(self, workload: Workload, path: Path) -> Outline:
        """Outlines the workload's file or a variant, or raises PreparationError."""

    @abstractmethod
    def describe(self, workload: Workload | None) -> Model:
        """Returns the model as a result names it."""

    @abstractmethod
    def _run_worker(self, request: dict[str, Any], **options: Any) -> dict[str, Any]: ...

    def input_options(self) -> dict[str, str]:
        """Returns the options that tell results apart by the user's values and samples."""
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
        python: str,
        variables: Mapping[str, str] | None = None,
        progress: Progress | None = None,
        deadline_s: float | None = None,
        **fields: Any,
    ) -> dict[str, Any]:
        """Runs a worker for the runtime that `fields` names. By default it is unfused, on a CPU."""
        path = str(workload.model_path.absolute())
        request = {
            "task": task,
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
            python=python,
            folder=self.folder,
            deadline_s=deadline_s or self.effort.deadline_s,
            variables=variables,
            progress=progress,
        )

    def last_outputs(self) -> list[Any]:
        return read_outputs(self.folder / "outputs.npz")
