"""Times each launch of a compiled program, through the virtual machine's hook."""

import statistics
import time
from collections import Counter
from typing import Any, Callable, Dict, List, Tuple

from runners.tool_output.kernels import Kernel
from runners.worker.runtimes.base import BackendError
from runners.worker.timing import Budget, time_calls

# Each launch's kernel, and its time in milliseconds.
_Times = List[Tuple[str, float]]

# This prefix marks the virtual machine's own steps, such as allocating and making views.
_BUILTIN = "vm.builtin."
_BURST_LAUNCHES = 10
_MAX_BURSTS = 15


def time_in_place(machine: Any, infer: Callable[[], object], budget: Budget) -> Dict[str, Any]:
    """Times kernels on the CPU, where a kernel has finished when it returns."""
    calls: List[_Times] = []
    start_s = 0.0

    def hook(function: Any, name: str, is_before: bool, *rest: Any) -> None:
        nonlocal start_s
        if is_before:
            start_s = time.perf_counter()
            return
        end_s = time.perf_counter()
        if not name.startswith(_BUILTIN):
            calls[-1].append((str(name), (end_s - start_s) * 1000))

    def call() -> None:
        calls.append([])
        infer()

    machine.set_instrument(hook)
    run = time_calls(call, budget)
    kept = calls[1 + run["warmup_calls"] :][: len(run["samples_ms"])]
    names = [name for name, _ in kept[0]]
    if any([name for name, _ in times] != names for times in kept):
        raise BackendError("The model ran other kernels from one call to the next.")
    medians_ms = [statistics.median(ms for _, ms in launch) for launch in zip(*kept)]
    return {
        "calls": len(kept),
        "call_ms": statistics.median(run["samples_ms"]),
        "times": list(zip(names, medians_ms)),
        "notes": ["Each time includes a few microseconds for TVM's hook."],
    }


def time_in_bursts(
    machine: Any, infer: Callable[[], object], budget: Budget, library: Any, device: Any
) -> Dict[str, Any]:
    """Times kernels by a GPU's own timer, in bursts, since a lone one would include its launch."""
    run = time_calls(infer, budget)
    bursts = min(len(run["samples_ms"]), _MAX_BURSTS)
    times: _Times = []

    def hook(function: Any, name: str, is_before: bool, result: Any, *arguments: Any) -> None:
        # No kernel writes to its inputs, so running it again changes nothing.
        if is_before and library is not None and library.implements_function(name, True):
            timer = library.time_evaluator(name, device, _BURST_LAUNCHES, bursts)
            times.append((str(name), float(timer(*arguments).median) * 1000))

    machine.set_instrument(hook)
    infer()
    note = (
        f"Each kernel was launched {_BURST_LAUNCHES} times in a row between the device's timer "
        "events, so its caches were warm, and none reads shorter than the gap between launches."
    )
    call_ms = statistics.median(run["samples_ms"])
    return {"calls": bursts, "call_ms": call_ms, "times": times, "notes": [note]}


def with_times(launches: List[Kernel], times: _Times) -> List[Kernel]:
    """Pairs launches with their times. A kernel's nth time is that of its nth launch."""
    planned: Dict[str, List[int]] = {}
    for index, launch in enumerate(launches):
        planned.setdefault(launch["name"], []).append(index)
    counts = Counter(name for name, _ in times)
    turns = {name: iter(indices) for name, indices in planned.items()}
    positions: Dict[int, int] = {}
    kernels = []
    for position, (name, time_ms) in enumerate(times):
        kernel: Kernel = {"name": name}
        if name in planned:
            index = next(turns[name])
            kernel = dict(launches[index])
            # An If skipped some of its launches, and nothing says which.
            owners = {tuple(launches[each]["outputs"]) for each in planned[name]}
            if counts[name] < len(planned[name]) and len(owners) > 1:
                del kernel["outputs"], kernel["reads"]
            else:
                kernel["reads"] = [positions[at] for at in kernel["reads"] if at in positions]
                positions[index] = position
        kernels.append({**kernel, "time_ms": time_ms})
    return kernels
