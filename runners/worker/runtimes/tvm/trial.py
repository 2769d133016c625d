"""Compiles and times candidate schedules in a process that may crash or hang without harm.

MetaSchedule's own builder starts fresh processes for every batch, and its runner needs a C
compiler. This is one process, in the worker's process group, that compiles in memory.
"""

from pathlib import Path
from statistics import median
from typing import Any, Callable, Dict, List

import numpy as np
import tvm
import tvm_ffi
from tvm.s_tir.meta_schedule.arg_info import ArgInfo
from tvm.support.popen_pool import PopenWorker

_TIMEOUT_S = 60
_TURNS = 9
_MIN_TURN_MS = 2
# Two turns can rule out a schedule that is this many times slower than the best.
_EARLY_STOP_RATIO = 3
# The package may be in a zip file, or in a site-packages built for another Python.
_FIND_PACKAGE = "import sys; sys.path.insert(0, parent); import runners; del sys.path[0]"

# The trial process keeps each kernel's best schedule compiled, as it is timed many times over.
_compiled: Dict[int, Any] = {}


class TrialError(Exception):
    """The schedule did not compile, crashed, or took too long."""


class TrialProcess:
    """This is the child process that times schedules. It starts on the first trial."""

    def __init__(self, target: Any) -> None:
        self.target = target
        parent = str(Path(__file__).parents[4])
        self.worker = PopenWorker(exec, (_FIND_PACKAGE, {"parent": parent}))

    def latency_s(self, module: Any) -> float:
        return self._call(_latency_s, module)

    def time_ratio(self, module: Any, best: Any) -> float:
        """Returns one schedule's time divided by another's, from calls that take turns.

        A machine's speed wanders by more than good schedules differ, so a time from a minute ago
        is no basis for choosing between them.
        """
        return self._call(_time_ratio, module, best)

    def _call(self, function: Callable[..., float], *modules: Any) -> float:
        try:
            self.worker.send(function, (self.target, *modules), timeout=_TIMEOUT_S)
            return float(self.worker.recv())
        except Exception as error:
            # After a fault, a CUDA context fails every later call.
            self.close()
            last_line = str(error).strip().rpartition("\n")[2]
            raise TrialError(last_line or f"It took more than {_TIMEOUT_S} s.") from error

    def close(self) -> None:
        self.worker.kill()


def _argument(info: Any, device: Any) -> Any:
    # An integer may be an index, and zero is the one that is always in range.
    value = 0.5 if "float" in str(info.dtype) else 0
    return tvm.runtime.tensor(np.full(tuple(info.shape), value, str(info.dtype)), device)


def _timer(target: Any, module: Any, arguments: List[Any]) -> Callable[[], float]:
    key = tvm_ffi.structural_hash(module)
    if key not in _compiled:
        _compiled[key] = tvm.tirx.build(module, target=target)
    evaluator = _compiled[key].time_evaluator("main", _device(target), 1, 1, _MIN_TURN_MS)
    return lambda: float(evaluator(*arguments).min)


def _device(target: Any) -> Any:
    return tvm.device(target.get_target_device_type(), 0)


def _arguments(target: Any, module: Any) -> List[Any]:
    return [_argument(info, _device(target)) for info in ArgInfo.from_prim_func(module["main"])]


def _latency_s(target: Any, module: Any) -> float:
    time_s = _timer(target, module, _arguments(target, module))
    # Other work on the machine only ever adds time.
    return min(time_s(), time_s(), time_s())


def _time_ratio(target: Any, module: Any, best: Any) -> float:
    arguments = _arguments(target, module)
    time_s, best_time_s = _timer(target, module, arguments), _timer(target, best, arguments)
    ratios: List[float] = []
    while len(ratios) < _TURNS and not (len(ratios) == 2 and min(ratios) > _EARLY_STOP_RATIO):
        ratios.append(time_s() / best_time_s())
    ratio = median(ratios)
    _compiled.pop(tvm_ffi.structural_hash(best if ratio < 1 else module))
    return ratio
