"""Stores tuning trials, with a file for each kernel and a line for each trial, even a failed one.

MetaSchedule's own JSON database keeps no tuning time, ignores the target, and cannot be opened
after a write that was cut short.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, List, NamedTuple, Optional

import tvm
import tvm_ffi
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms

from runners.worker.runtimes.tvm.seeds import apply_default_gpu_schedule
from runners.worker.runtimes.tvm.target import is_cuda


class TuningTrial(NamedTuple):
    """This is one schedule that was tried. Its fields are the keys of a stored line."""

    record: Any  # MetaSchedule's TuningRecord, as JSON
    latency_s: Optional[float]  # None if the schedule failed to compile or to run
    spent_s: float


def database_folder(cache_dir: str, target: Any) -> Path:
    """Returns the folder for this TVM and target, which names the architecture and threads."""
    description = json.dumps(json.loads(str(target)), sort_keys=True)
    digest = hashlib.sha256(description.encode()).hexdigest()[:12]
    return Path(cache_dir, f"tvm-{tvm.__version__}", f"{target.kind.name}-{digest}")


class KernelRecords:
    """This holds one kernel's trials.

    Stored trials enter `trials` one at a time, as if they were run anew. That way, a budget gives
    the same schedules even after a larger budget has been spent.
    """

    def __init__(self, folder: Path, module: Any, target: Any) -> None:
        self.target = target
        self.workload = ms.database.Workload(module)
        self.path = folder / f"{_kernel_key(module)}.jsonl"
        trials = _read_trials(self.path)
        if all(trial.latency_s is None for trial in trials):
            # The fault may have been the machine's, such as a compiler that was missing.
            trials = []
            self.path.unlink(missing_ok=True)
        self._stored = trials
        self.trials: List[TuningTrial] = []

    def reuse_next(self) -> bool:
        """Takes the next stored trial, and says whether there was one."""
        has_more = len(self.trials) < len(self._stored)
        if has_more:
            self.trials.append(self._stored[len(self.trials)])
        return has_more

    def add(self, schedule: Any, latency_s: Optional[float], spent_s: float) -> None:
        run_secs = None if latency_s is None else [latency_s]
        record = ms.database.TuningRecord(schedule.trace, self.workload, run_secs)
        trial = TuningTrial(record.as_json(), latency_s, spent_s)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            # The line break comes first, to end a line that was cut short.
            file.write("\n" + json.dumps(trial._asdict()))
        self.trials.append(trial)

    def decode(self, trial: TuningTrial) -> Any:
        return ms.database.TuningRecord.from_json(trial.record, self.workload)

    def replay(self, trial: TuningTrial) -> Any:
        """Rebuilds the schedule that a trial tried."""
        trace, schedule = self.decode(trial).trace, Schedule(self.workload.mod)
        if is_cuda(self.target) and not trace.insts:
            return Schedule(apply_default_gpu_schedule(self.workload.mod, self.target))
        trace.apply_to_schedule(schedule, remove_postproc=False)
        return schedule

    def best(self) -> Optional[TuningTrial]:
        measured = [trial for trial in self.trials if trial.latency_s is not None]
        return min(measured, key=lambda trial: trial.latency_s or 0, default=None)


def _kernel_key(module: Any) -> str:
    """Returns a hash of the kernel's structure and of its blocks' names.

    A schedule finds blocks by their names, which the structural hash leaves out.
    """
    schedule = Schedule(module)
    blocks = schedule.get_child_blocks(schedule.get_sblock("root"))
    identity = [
        tvm_ffi.structural_hash(module),
        [schedule.get(block).name_hint for block in blocks],
    ]
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:20]


def _read_trials(path: Path) -> List[TuningTrial]:
    trials = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            trials.append(TuningTrial(**json.loads(line)))
        except (ValueError, TypeError):
            continue
    return trials
