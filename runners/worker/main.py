"""What a worker can be asked to do. Each task takes the request, and fills in the reply.

Carries out one request, and leaves the reply in a file.
"""

import importlib
import json
import os
import platform
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any, Callable, Dict, List

from runners.worker.arrays import chunks_of, count_items, read_arrays
from runners.worker.messages import (
    DONE,
    ClassifyRequest,
    ConvertRequest,
    InferRequest,
    MeasureRequest,
    ProbeRequest,
    ProfileRequest,
    Reply,
    Request,
)
from runners.worker.peaks import peaks
from runners.worker.runtimes import RUNTIMES, backend_class
from runners.worker.runtimes.base import Backend, BackendError, InstallationError
from runners.worker.runtimes.spec import pip_install
from runners.worker.timing import (
    Arrivals,
    Budget,
    time_calls,
    time_paused_calls,
    time_requests,
    time_s,
)
from runners.worker.usage import CpuMeter, peak_memory_bytes


def _save_outputs(path: str, outputs: List[Any]) -> None:
    import numpy as np

    # Sequences, maps and strings have no error to measure.
    np.savez(path, *(o for o in outputs if isinstance(o, np.ndarray) and o.dtype.kind in "biuf"))


def _open(request: Request, reply: Reply) -> Backend:
    kind = backend_class(request["runtime"])
    import numpy as np

    reply.update(stage="compiling", version=kind.version(), numpy=np.__version__)
    return kind(request, read_arrays(request["inputs_path"], request["input_names"]))


def probe(request: ProbeRequest, reply: Reply) -> None:
    kind = backend_class(request["runtime"])
    reply.update(version=kind.version(), device_kinds=kind.device_kinds())


def convert(request: ConvertRequest, reply: Reply) -> None:
    reply.update(stage="converting the model")
    if tuple(sys.version_info) < (3, 8):
        spec = RUNTIMES[request["runtime"]]
        command = pip_install(*spec.packages)
        raise BackendError(f"That needs {spec.title} for the runner's own Python. Run: {command}")
    reply.update(notes=importlib.import_module(request["converter"]).write_variant(request))


def build(request: Request, reply: Reply) -> None:
    backend = _open(request, reply)
    start_s = time.perf_counter()
    facts = backend.build(reply.progress)
    # Tuning that earlier runs did is in `duration_s` too, so the back end says what it spent now.
    tuning_s = facts.pop("tuning_now_s", 0)
    reply.update(facts=facts, compile_s=round(time.perf_counter() - start_s - tuning_s, 6))


def measure(request: MeasureRequest, reply: Reply) -> None:
    runtime, budget = RUNTIMES[request["runtime"]], Budget(**request["budget"])
    backend = _open(request, reply)
    if runtime.builds_once:
        reply.update(stage="loading")
    ready_s = round(time_s(backend.load), 6)
    reply.update(stage="running", settings=backend.settings())
    infer = partial(backend.infer, backend.inputs)
    if runtime.times_itself:
        run = backend.time_itself(budget)
    else:
        # It starts after the first call, which may compile, and the warm-up hides its own cost.
        meter, arrivals = CpuMeter(), request.get("arrivals")
        if arrivals:
            run = time_requests(infer, budget, Arrivals(**arrivals), after_first_call=meter.start)
        else:
            run = time_calls(infer, budget, after_first_call=meter.start)
        reply.update(cpu_use=meter.read()._asdict())
        if not arrivals:
            run["paused_calls"] = time_paused_calls(infer, budget)
        run["load_s" if runtime.builds_once or backend.was_built_before else "compile_s"] = ready_s
        run["peak_memory_bytes"] = peak_memory_bytes()
    _save_outputs(request["outputs_path"], infer())
    reply.update(stage="being inspected", run=run)
    reply.update(facts=backend.inspect() if request["inspect"] else {})


def profile(request: ProfileRequest, reply: Reply) -> None:
    backend = _open(request, reply)
    reply.update(stage="profiling")
    meter = CpuMeter()
    meter.start()
    reply.update(profile=backend.profile(Budget(**request["budget"])))
    # The meter would take the program that such a runtime starts for other work.
    if not RUNTIMES[request["runtime"]].times_itself:
        reply.update(cpu_use=meter.read()._asdict())


def infer(request: InferRequest, reply: Reply) -> None:
    """Makes one untimed call. With `chunk_items`, the model takes only so many items at a time."""
    import numpy as np

    backend = _open(request, reply)
    backend.load()
    reply.update(stage="running")
    size = request.get("chunk_items")
    if not size:
        _save_outputs(request["outputs_path"], backend.infer(backend.inputs))
        return
    batched = request["batched"]
    answers = [backend.infer(chunk) for chunk in chunks_of(backend.inputs, batched, size)]
    joined = [np.concatenate([np.atleast_1d(part) for part in parts]) for parts in zip(*answers)]
    items, padded_items = count_items(backend.inputs, batched), len(answers) * size
    _save_outputs(request["outputs_path"], [a[: len(a) * items // padded_items] for a in joined])


def classify(request: ClassifyRequest, reply: Reply) -> None:
    """Saves the class that the first output scores highest, for each of the user's samples."""
    import numpy as np

    backend = _open(request, reply)
    backend.load()
    samples = read_arrays(request["samples_path"], request["input_names"])
    batched, size = request["batched"], request["chunk_items"]
    items = count_items(samples, batched)
    picks: List[Any] = []
    for chunk in chunks_of(samples, batched, size):
        reply.progress("classifying", len(picks), items)
        scores = backend.infer(chunk)[0].reshape(size, -1)
        # A model that ends in ArgMax gives the class itself.
        is_class = scores.shape[1] == 1 and scores.dtype.kind in "iu"
        picks.extend(scores[:, 0] if is_class else scores.argmax(1))
    reply.update(classes=None if is_class else scores.shape[1])
    _save_outputs(request["outputs_path"], [np.array(picks[:items])])


TASKS: Dict[str, Callable[[Any, Reply], None]] = {
    task.__name__: task
    for task in (probe, convert, build, measure, profile, peaks, infer, classify)
}


# A runtime sends its first event on import, before any switch in its API can be reached.
NO_TELEMETRY = {
    name: value for spec in RUNTIMES.values() for name, value in spec.telemetry_opt_outs.items()
}


def describe(error: Exception) -> str:
    if isinstance(error, BackendError):
        return str(error)
    if isinstance(error, MemoryError):
        return "It ran out of memory."
    return f"{type(error).__name__}: {error}"


def main(request_path: str, reply_path: str) -> int:
    os.environ.update(NO_TELEMETRY)
    reply = Reply(Path(reply_path))
    reply.update(stage="importing the runtime", python=platform.python_version())
    try:
        request = json.loads(Path(request_path).read_text())
        TASKS[request["task"]](request, reply)
    except InstallationError as error:
        reply.update(error=str(error), error_code=error.code, error_cause=error.cause)
        return 1
    except Exception as error:
        reply.update(error=describe(error))
        return 1
    reply.update(stage=DONE)
    return 0
