"""Drives one back end through real worker processes, below the command line."""

from pathlib import Path

from runners.benchmark.profiles.layers import read_profile
from runners.benchmark.worker_process import run_worker
from runners.formats.loading import load_model
from runners.formats.onnx.files import read_onnx
from runners.formats.onnx.outline import make_outline
from runners.formats.onnx.skeleton import make_skeleton
from runners.outputs.comparison import read_outputs
from runners.worker.runtimes import RUNTIMES
from runners.worker.timing import Budget
from tests.formats import graphs
from tests.support import warm

CPU = {"kind": "cpu", "index": 0, "hardware_name": "Test CPU"}


class Worker:
    """Sends tasks for one model, which is a graph or a zoo name, to worker processes.

    Extra keywords replace fields of the request.
    """

    def __init__(
        self, folder, runtime, model, *, batch=1, values=None, python=None, variables=None, **fields
    ):
        self.folder, self.python, self.variables = folder, python or warm.python(runtime), variables
        spec = model if isinstance(model, str) else str(graphs.save(model, folder / "tiny.onnx"))
        self.workload = load_model(spec, folder).prepare(batch, {}, folder, values)
        (folder / "artefact").mkdir()
        self.request = {
            "runtime": runtime,
            "model_path": str(self.workload.model_path),
            "source_path": str(self.workload.model_path),
            "inputs_path": str(self.workload.inputs_path),
            "input_names": self.workload.input_names,
            "outputs_path": str(folder / "outputs.npz"),
            "precision": "fp32",
            "fusion": None,
            "threads": 1,
            "device": CPU,
            "options": {},
            "tune_trials": 0,
            "artefact_dir": str(folder / "artefact"),
            "cache_dir": str(folder / "cache"),
            "budget": Budget(0, 0, 5, 5, 5)._asdict(),
            "inspect": True,
            **fields,
        }

    def do(self, task, progress=None):
        """Returns the reply, or raises WorkerError."""
        return run_worker(
            self.request | {"task": task},
            python=self.python,
            folder=self.folder,
            deadline_s=900,
            variables=self.variables,
            progress=progress,
        )

    def profile(self):
        """Builds if need be, and returns the layers and the profile."""
        if RUNTIMES[self.request["runtime"]].builds_once:
            self.do("build")
        path = Path(self.request["model_path"])
        shapes = {name: array.shape for name, array in graphs.inputs_of(self.workload).items()}
        outline = make_outline(make_skeleton(read_onnx(path), path.parent), shapes)
        return read_profile(self.do("profile")["profile"], outline)

    def measure(self):
        """Builds if need be, and times. The reply has all the facts, and the outputs."""
        built = self.do("build") if RUNTIMES[self.request["runtime"]].builds_once else {"facts": {}}
        reply = self.do("measure")
        outputs = read_outputs(self.folder / "outputs.npz")
        return built | reply | {"facts": built["facts"] | reply["facts"], "outputs": outputs}
