"""Proposes schedules for one kernel: the seeds, then MetaSchedule's evolutionary search."""

import contextlib
import itertools
import os
import sys
import types
from typing import Any, Iterator, List

import tvm_ffi
from tvm.s_tir import meta_schedule as ms

from runners.worker.backends.tvm.records import Records, Trial
from runners.worker.backends.tvm.seeds import seeds

_BATCH_TRIALS = 8
# An eighth of MetaSchedule's default, with which choosing a batch takes longer than measuring it.
_POPULATION = 64
_MOST_THREADS = 8
_INTRINSICS = "tvm.s_tir.tensor_intrin"


def candidates(records: Records, evolve: bool) -> Iterator[Any]:
    """Goes on from the trials in `records`, to which the caller adds each one that it is given."""
    known_good = seeds(records.workload.mod, records.target)
    yield from itertools.islice(known_good, len(records.trials), None)
    if evolve:
        yield from _evolve(records)


@contextlib.contextmanager
def _without_intrinsics() -> Iterator[None]:
    """TuneContext imports every vendor's intrinsics, which is slow, and our rules use none."""
    if _INTRINSICS in sys.modules:
        yield
        return
    sys.modules[_INTRINSICS] = types.ModuleType(_INTRINSICS)
    try:
        yield
    finally:
        del sys.modules[_INTRINSICS]


def _context(records: Records) -> Any:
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
            num_threads=min(os.cpu_count() or 1, _MOST_THREADS),
        )


def _evolve(records: Records) -> Iterator[Any]:
    context, parents = _context(records), ms.database.MemoryDatabase()
    parents.commit_workload(records.workload.mod)
    model = ms.cost_model.XGBModel(num_warmup_samples=1, num_tuning_cores=1)
    context.pre_tuning(2**30, _BATCH_TRIALS, database=parents, cost_model=model)
    arguments = ms.arg_info.ArgInfo.from_prim_func(records.workload.mod["main"])
    seen, learnt = set(), 0

    def learn(trials: List[Trial]) -> None:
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
