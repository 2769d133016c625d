"""Spends the tuning budget on each kernel, and gives each its fastest schedule."""

import contextlib
import fcntl
import math
import time
from pathlib import Path
from typing import Any, Dict, Iterator, List, NamedTuple, Optional

import tvm
import tvm_ffi

from runners.worker.backends.base import BackendError, Progress
from runners.worker.backends.tvm.graph import is_tunable
from runners.worker.backends.tvm.records import Records
from runners.worker.backends.tvm.search import candidates
from runners.worker.backends.tvm.seeds import reduces
from runners.worker.backends.tvm.trial import TrialError, TrialProcess

# A kernel that sums nothing is bound by memory, and its first schedule is as good as any.
_ELEMENTWISE_TRIALS = 1
# These segfault when a kernel is pickled.
_BROKEN_FFI = ("0.1.15", "0.1.16")


class Tuning(NamedTuple):
    scheduled: Dict[str, Any]  # by name; a kernel with no working schedule is left out
    record_files: Dict[str, str]  # by name, for the scheduled ones
    duration_s: float
    now_s: float
    notes: List[str]


def tune(
    kernels: Dict[str, Any],
    target: Any,
    trials: int,
    folder: Path,
    progress: Progress,
    search: bool = True,
) -> Tuning:
    """Without `search`, no trial is run, and a kernel that has no stored ones stays untuned."""
    if tvm_ffi.__version__.startswith(_BROKEN_FFI):
        raise BackendError(
            f"apache-tvm-ffi {tvm_ffi.__version__} crashes while tuning. "
            "Run: pip install apache-tvm-ffi==0.1.14.post1"
        )
    modules = {
        name: tvm.IRModule({"main": kernel.with_attr("global_symbol", "main")})
        for name, kernel in kernels.items()
        if is_tunable(kernel)
    }
    budgets = {name: trials if reduces(m) else _ELEMENTWISE_TRIALS for name, m in modules.items()}
    notes: List[str] = []
    scheduled, record_files, duration_s, now_s = {}, {}, 0.0, 0.0
    done, short, total = 0, 0, sum(budgets.values())
    with _locked(folder), contextlib.closing(TrialProcess(target)) as process:
        for name, module in modules.items():
            records = Records(folder, module, target, budgets[name])
            known, last_failure = len(records.trials), None
            progress("tuning", done + known, total)
            for failure in _run_trials(records, budgets[name], process) if search else ():
                last_failure = failure
                progress("tuning", done + len(records.trials), total)
            done += budgets[name]
            duration_s += sum(trial.spent_s for trial in records.trials)
            now_s += sum(trial.spent_s for trial in records.trials[known:])
            best = records.best()
            if best is not None:
                function = records.replay(best).mod["main"].without_attr("global_symbol")
                scheduled[name] = function.with_attr("tirx.is_scheduled", True)
                record_files[name] = records.path.name
            elif last_failure and not notes:
                notes.append(f"No schedule worked for {name}: {last_failure[:200]}")
            short += len(records.trials) < budgets[name]
    if short and not search:
        notes.append(
            f"{short} of {len(modules)} kernels had fewer trials stored than were asked for. "
            "To run the missing ones, leave out --option tvm:search=off."
        )
    progress("tuning", total, total)
    return Tuning(scheduled, record_files, duration_s, now_s, notes)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two runs that tuned at once would spoil each other's timings, and repeat trials."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _run_trials(records: Records, budget: int, process: TrialProcess) -> Iterator[Optional[str]]:
    """Yields after each trial: why it failed, or None."""
    proposals = candidates(records)
    while len(records.trials) < budget:
        start_s, best = time.perf_counter(), records.best()
        try:
            schedule = next(proposals, None)
        except (RuntimeError, ValueError) as error:
            # MetaSchedule's rules refuse some kernels, which is no reason to lose the others.
            yield str(error).strip().rpartition("\n")[2]
            return
        if schedule is None:
            return
        latency_s, failure = None, None
        try:
            latency_s = process.latency_s(schedule.mod, (best and best.latency_s) or math.inf)
        except TrialError as error:
            failure = str(error)
        records.add(schedule, latency_s, time.perf_counter() - start_s)
        yield failure
