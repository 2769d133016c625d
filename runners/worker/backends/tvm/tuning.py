"""Shares the tuning budget among the kernels, and gives each its fastest schedule."""

import contextlib
import fcntl
import time
from pathlib import Path
from typing import Any, Dict, Iterator, List, Mapping, NamedTuple, Optional, Union

import tvm
import tvm_ffi

from runners.worker.backends import AUTO_TUNING
from runners.worker.backends.base import BackendError, Progress
from runners.worker.backends.tvm.graph import is_tunable
from runners.worker.backends.tvm.records import Records
from runners.worker.backends.tvm.search import candidates
from runners.worker.backends.tvm.seeds import reduces
from runners.worker.backends.tvm.target import is_cuda
from runners.worker.backends.tvm.trial import TrialError, TrialProcess

# A kernel that sums nothing is bound by memory, and its first schedule is as good as any.
_ELEMENTWISE_TRIALS = 1
# These segfault when a kernel is pickled.
_BROKEN_FFI = ("0.1.15", "0.1.16")


class TuningBudget(NamedTuple):
    """Tuning ends at either limit. Every kernel gets its first trial, however long that takes."""

    trials_per_kernel: int
    # Stored trials count with the time that they took, so a second run uses the same ones.
    limit_s: Optional[float] = None
    # Whether MetaSchedule proposes schedules once the known good ones have been tried.
    evolves: bool = True


def budget_for(asked: Union[int, str], target: Any) -> TuningBudget:
    """On a CPU the known tilings bring nearly all the gain. On a GPU it has to be searched for."""
    if asked != AUTO_TUNING:
        return TuningBudget(int(asked))
    return TuningBudget(64, limit_s=600) if is_cuda(target) else TuningBudget(8, 120, evolves=False)


class Tuning(NamedTuple):
    scheduled: Dict[str, Any]  # by name; a kernel with no working schedule is left out
    record_files: Dict[str, str]  # by name, for the scheduled ones
    duration_s: float
    now_s: float
    notes: List[str]


class _KernelSearch:
    """The trials of one kernel, taken one at a time from the database or from the device."""

    def __init__(self, records: Records, launches: int, budget: TuningBudget) -> None:
        self.records, self._launches = records, launches
        is_worth_more = reduces(records.workload.mod)
        self.limit = budget.trials_per_kernel if is_worth_more else _ELEMENTWISE_TRIALS
        self._proposals = candidates(records, budget.evolves)
        self.has_ended = False
        self.last_failure: Optional[str] = None
        self.now_s = 0.0

    @property
    def spent_s(self) -> float:
        return sum(trial.spent_s for trial in self.records.trials)

    def promise(self) -> float:
        """Ranks kernels by their time in a call, which each further trial is less likely to cut."""
        best = self.records.best()
        if best is None:
            return float("inf")
        return (best.latency_s or 0) * self._launches / len(self.records.trials) ** 2

    def advance(self, process: Optional[TrialProcess]) -> None:
        """Without a process, it takes only a stored trial."""
        found = self.records.reuse_next() or (process is not None and self._run_trial(process))
        self.has_ended = not found or len(self.records.trials) >= self.limit

    def _run_trial(self, process: TrialProcess) -> bool:
        start_s = time.perf_counter()
        try:
            schedule = next(self._proposals, None)
        except (RuntimeError, ValueError) as error:
            # MetaSchedule's rules refuse some kernels, which is no reason to lose the others.
            self.last_failure = str(error).strip().rpartition("\n")[2]
            return False
        if schedule is None:
            return False
        latency_s, best = None, self.records.best()
        try:
            if best is None:
                latency_s = process.latency_s(schedule.mod)
            else:
                ratio = process.time_ratio(schedule.mod, self.records.replay(best).mod)
                latency_s = ratio * (best.latency_s or 0)
        except TrialError as error:
            self.last_failure = str(error)
        spent_s = time.perf_counter() - start_s
        self.records.add(schedule, latency_s, spent_s)
        self.now_s += spent_s
        return True


def tune(
    kernels: Dict[str, Any],
    launches: Mapping[str, int],
    target: Any,
    budget: TuningBudget,
    folder: Path,
    progress: Progress,
    search: bool = True,
) -> Tuning:
    """`launches` counts each kernel's launches in a call. Without `search`, no trial is run."""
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
    with _locked(folder), contextlib.closing(TrialProcess(target)) as process:
        searches = {
            name: _KernelSearch(Records(folder, module, target), launches[name], budget)
            for name, module in modules.items()
        }
        _spend(list(searches.values()), budget, process if search else None, progress)

    scheduled, record_files = {}, {}
    notes: List[str] = []
    for name, each in searches.items():
        best = each.records.best()
        if best is not None:
            function = each.records.replay(best).mod["main"].without_attr("global_symbol")
            scheduled[name] = function.with_attr("tirx.is_scheduled", True)
            record_files[name] = each.records.path.name
        elif each.last_failure and not notes:
            notes.append(f"No schedule worked for {name}: {each.last_failure[:200]}")
    # With a limit on time, many kernels rightly stop early, and only those with no trial lack any.
    short = sum(
        len(each.records.trials) < (1 if budget.limit_s else each.limit)
        for each in searches.values()
    )
    if short and not search:
        notes.append(
            f"{short} of {len(modules)} kernels had fewer trials stored than were asked for. "
            "To run the missing ones, leave out --option tvm:search=off."
        )
    duration_s = sum(each.spent_s for each in searches.values())
    now_s = sum(each.now_s for each in searches.values())
    return Tuning(scheduled, record_files, duration_s, now_s, notes)


def _spend(
    searches: List[_KernelSearch],
    budget: TuningBudget,
    process: Optional[TrialProcess],
    progress: Progress,
) -> None:
    total = sum(each.limit for each in searches)
    while True:
        unfinished = [each for each in searches if not each.has_ended]
        if budget.limit_s and sum(each.spent_s for each in searches) >= budget.limit_s:
            unfinished = [each for each in unfinished if not each.records.trials]
        left = sum(each.limit - len(each.records.trials) for each in unfinished)
        progress("tuning", total - left, total)
        if not unfinished:
            return
        max(unfinished, key=_KernelSearch.promise).advance(process)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two runs that tuned at once would spoil each other's timings, and repeat trials."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
