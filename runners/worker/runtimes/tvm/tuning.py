"""Shares the tuning budget among the kernels, and gives each its fastest schedule.

A kernel's candidates are the seeds, and then those of MetaSchedule's evolutionary search.
"""

import contextlib
import fcntl
import itertools
import os
import sys
import time
import types
from pathlib import Path
from typing import Any, Dict, Iterator, List, Mapping, NamedTuple, Optional, Union

import tvm
import tvm_ffi
from tvm.s_tir import meta_schedule as ms

from runners.worker.runtimes import AUTO_TUNING
from runners.worker.runtimes.base import BackendError, Progress
from runners.worker.runtimes.tvm.graph import is_tunable
from runners.worker.runtimes.tvm.records import KernelRecords, TuningTrial
from runners.worker.runtimes.tvm.seeds import reduces, seed_schedules
from runners.worker.runtimes.tvm.target import is_cuda
from runners.worker.runtimes.tvm.trial import TrialError, TrialProcess

_BATCH_TRIALS = 8
# An eighth of MetaSchedule's default, with which choosing a batch takes longer than measuring it.
_POPULATION = 64
_MAX_THREADS = 8
_INTRINSICS = "tvm.s_tir.tensor_intrin"
# A kernel that sums nothing is bound by memory, and its first schedule is as good as any.
_ELEMENTWISE_TRIALS = 1
# These segfault when a kernel is pickled.
_BROKEN_FFI = ("0.1.15", "0.1.16")


def _candidates(records: KernelRecords, evolve: bool) -> Iterator[Any]:
    """Yields the schedules to try after those in `records`. The caller must add each to it."""
    known_good = seed_schedules(records.workload.mod, records.target)
    yield from itertools.islice(known_good, len(records.trials), None)
    if evolve:
        yield from _evolve(records)


@contextlib.contextmanager
def _without_intrinsics() -> Iterator[None]:
    """Keeps TuneContext from importing every vendor's intrinsics, which is slow and not needed."""
    if _INTRINSICS in sys.modules:
        yield
        return
    sys.modules[_INTRINSICS] = types.ModuleType(_INTRINSICS)
    try:
        yield
    finally:
        del sys.modules[_INTRINSICS]


def _create_context(records: KernelRecords) -> Any:
    kind = records.target.kind.name
    space = ms.space_generator.PostOrderApply(
        sch_rules=ms.ScheduleRule.create(kind),
        postprocs=ms.Postproc.create(kind),
        mutator_probs=ms.Mutator.create(kind),
    )
    search = ms.search_strategy.EvolutionarySearch(
        population_size=_POPULATION,
        genetic_num_iters=2,
        # Most draws break a GPU's limits, so keep drawing, and make do with a few.
        max_fail_count=20,
        init_min_unmeasured=1,
    )
    with _without_intrinsics():
        return ms.TuneContext(
            records.workload.mod,
            target=records.target,
            space_generator=space,
            search_strategy=search,
            # A search that resumes must not draw the same schedules again.
            rand_state=1 + len(records.trials),
            num_threads=min(os.cpu_count() or 1, _MAX_THREADS),
        )


def _evolve(records: KernelRecords) -> Iterator[Any]:
    """Yields new schedules from MetaSchedule's evolutionary search, until it finds no more."""
    context, parents = _create_context(records), ms.database.MemoryDatabase()
    parents.commit_workload(records.workload.mod)
    model = ms.cost_model.XGBModel(num_warmup_samples=1, num_tuning_cores=1)
    context.pre_tuning(2**30, _BATCH_TRIALS, database=parents, cost_model=model)
    arguments = ms.arg_info.ArgInfo.from_prim_func(records.workload.mod["main"])
    seen, learnt = set(), 0

    def learn(trials: List[TuningTrial]) -> None:
        measured, results = [], []
        for trial in trials:
            schedule = records.replay(trial)
            seen.add(tvm_ffi.structural_hash(schedule.mod))
            if trial.latency_s is None:
                continue
            measured.append(ms.MeasureCandidate(schedule, arguments))
            results.append(ms.runner.RunnerResult([trial.latency_s], None))
            # A schedule that made no choices has nothing to mutate.
            if schedule.trace.decisions:
                parents.commit_tuning_record(records.decode(trial))
        model.update(context, measured, results)

    while True:
        learn(records.trials[learnt:])
        learnt = len(records.trials)
        batch = context.generate_measure_candidates() or []
        fresh = [each.sch for each in batch if tvm_ffi.structural_hash(each.sch.mod) not in seen]
        if not fresh:
            return
        yield from fresh


class TuningBudget(NamedTuple):
    """This limits tuning, which ends at either limit. Every kernel gets its first trial anyway."""

    trials_per_kernel: int
    # Stored trials count with the time that they took, so a second run uses the same ones.
    limit_s: Optional[float] = None
    # Whether MetaSchedule proposes schedules once the known good ones have been tried.
    evolves: bool = True


def budget_for(tune_trials: Union[int, str], target: Any) -> TuningBudget:
    """Returns the budget for a `--tune` value.

    On a CPU, the known tilings bring nearly all the gain. On a GPU, it has to be searched for.
    """
    if tune_trials != AUTO_TUNING:
        return TuningBudget(int(tune_trials))
    return TuningBudget(64, limit_s=600) if is_cuda(target) else TuningBudget(8, 120, evolves=False)


class _TunedKernels(NamedTuple):
    """This holds the tuned kernels. `now_s` leaves out the time of trials from earlier runs."""

    scheduled: Dict[str, Any]  # by name; a kernel with no working schedule is left out
    record_files: Dict[str, str]  # by name, for the scheduled ones
    duration_s: float
    now_s: float
    notes: List[str]


class _KernelSearch:
    """This takes one kernel's trials one at a time, from the database or from the device."""

    def __init__(self, records: KernelRecords, launches: int, budget: TuningBudget) -> None:
        self.records, self._launches = records, launches
        has_reduction = reduces(records.workload.mod)
        self.limit = budget.trials_per_kernel if has_reduction else _ELEMENTWISE_TRIALS
        self._proposals = _candidates(records, budget.evolves)
        self.has_ended = False
        self.last_failure: Optional[str] = None
        self.now_s = 0.0

    @property
    def spent_s(self) -> float:
        return sum(trial.spent_s for trial in self.records.trials)

    def priority(self) -> float:
        """Ranks kernels by their time in a call, which each further trial is less likely to cut."""
        best = self.records.best()
        if best is None:
            return float("inf")
        return (best.latency_s or 0) * self._launches / len(self.records.trials) ** 2

    def advance(self, process: Optional[TrialProcess]) -> None:
        """Takes the next stored trial, or else runs a new one if there is a process."""
        has_trial = self.records.reuse_next() or (process is not None and self._run_trial(process))
        self.has_ended = not has_trial or len(self.records.trials) >= self.limit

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
) -> _TunedKernels:
    """Tunes the kernels within the budget, and returns the best schedule of each.

    `launches` counts each kernel's launches in a call. Without `search`, only stored trials are
    used.
    """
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
            name: _KernelSearch(KernelRecords(folder, module, target), launches[name], budget)
            for name, module in modules.items()
        }
        _spend_budget(list(searches.values()), budget, process if search else None, progress)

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
    incomplete = sum(
        len(each.records.trials) < (1 if budget.limit_s else each.limit)
        for each in searches.values()
    )
    if incomplete and not search:
        notes.append(
            f"{incomplete} of {len(modules)} kernels had fewer trials stored than were asked for. "
            "To run the missing ones, leave out --option tvm:search=off."
        )
    duration_s = sum(each.spent_s for each in searches.values())
    now_s = sum(each.now_s for each in searches.values())
    return _TunedKernels(scheduled, record_files, duration_s, now_s, notes)


def _spend_budget(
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
        remaining = sum(each.limit - len(each.records.trials) for each in unfinished)
        progress("tuning", total - remaining, total)
        if not unfinished:
            return
        max(unfinished, key=_KernelSearch.priority).advance(process)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Locks the database, since two runs tuning at once would spoil timings and repeat trials."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
