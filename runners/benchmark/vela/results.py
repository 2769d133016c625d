"""Calls Vela in a child process.

Compiles a model for one system, and writes what Vela expects as a result.
"""

from __future__ import annotations

import tempfile
import time
import uuid
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from runners import __version__
from runners.benchmark.vela import VELA
from runners.benchmark.vela.layers import CPU, NPU, is_float, read_layers
from runners.benchmark.vela.options import Setup
from runners.benchmark.worker_process import WorkerError, run_worker
from runners.errors import RunnerError
from runners.protocol import result as protocol
from runners.protocol.result import Layer, ResultDocument

_INSTALL_HINT = "pip install 'ethos-u-vela>=5.2,<6' (it needs Python 3.10 or newer)"
_OLDEST = (5, 2)
_DEADLINE_S = 3600


def call(python: str, **request: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return run_worker(
            request,
            python=python,
            folder=Path(folder),
            deadline_s=_DEADLINE_S,
            module="runners.benchmark.vela.worker",
        )


def inspect(python: str, path: Path | None = None) -> dict[str, Any]:
    """Describes the installed Vela, and the model if one is given."""
    try:
        reply = call(python, **({"source_path": str(path)} if path else {}))
    except WorkerError as error:
        if error.reply.get("stage") == "reading the model":
            raise RunnerError(f"{path} is corrupt. Download or convert it again.") from None
        cause = error.reply.get("error", error)
        raise RunnerError(f"Vela can't be imported ({cause}). Run: {_INSTALL_HINT}") from None
    if tuple(map(int, reply["version"].split(".")[:2])) < _OLDEST:
        raise RunnerError(f"Vela {reply['version']} is too old. Run: {_INSTALL_HINT}")
    return reply


_NOT_RUN = "Estimated by Vela. Nothing ran, on an Ethos-U or elsewhere."
_MOST_NAMED = 10


def _left_out(layers: list[Layer]) -> str:
    kinds = Counter(str(layer.op)[:60] for layer in layers if layer.place == CPU)
    named = [f"{count} {op}" for op, count in kinds.most_common(_MOST_NAMED)]
    return ", ".join(named) + (" and others" if len(kinds) > _MOST_NAMED else "")


def _add_layers(result: ResultDocument, layers: list[Layer]) -> None:
    timed = [layer for layer in layers if layer.time_ms]
    if not timed:
        result.reason = "No operator of this model can run on the NPU."
        result.reason += f" Left to the CPU: {_left_out(layers)}." if _left_out(layers) else ""
        return
    total_ms = sum(layer.time_ms or 0 for layer in timed)
    bound = [item for item in timed if (item.transfer_cycles or 0) > (item.compute_cycles or 0)]
    result.status, result.latency_mean_ms, result.layers = "ok", total_ms, layers
    result.placement = protocol.Placement(NPU, dict(Counter(str(item.place) for item in layers)))
    result.profile = protocol.Profile("estimated", call_ms=total_ms)
    result.notes.append(
        f"Transfer-bound: {len(bound)} of {len(timed)} NPU layers, with "
        f"{sum(layer.time_ms or 0 for layer in bound) / total_ms:.0%} of the time."
    )
    if any(layer.precision is None for layer in timed if layer.weight_bytes):
        result.precision = "mixed"
    if result.placement.is_partial:
        result.warnings.append(
            "The time is a lower bound. It leaves out what falls back to the CPU "
            f"({_left_out(layers)}), whose time is unknown."
        )


def estimate(
    path: Path, model: protocol.Model, batch: int, setup: Setup, python: str, version: str
) -> ResultDocument:
    result = ResultDocument(
        protocol.SCHEMA_VERSION,
        str(uuid.uuid4()),
        model,
        protocol.Hardware(f"Arm {setup.accelerator.title()}"),
        protocol.Runtime(VELA, version, {**setup.system, **setup.mode}),
        "int8",
        batch,
        status="failed",
        measured_at=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        device=protocol.Device(f"{VELA}:{setup.accelerator}", setup.accelerator),
        options=dict(setup.options),
        timing_scope="device",
        origin="estimated",
        runner=protocol.Runner(__version__),
        checks=[protocol.Check(protocol.OUTPUT_CHECK, "unchecked", _NOT_RUN)],
    )
    start_s = time.monotonic()
    try:
        reply = call(python, source_path=str(path), ini=setup.ini(), flags=setup.flags())
    except WorkerError as error:
        if "Failed to load" in str(error):
            raise RunnerError(f"{path} is corrupt. Download or convert it again.") from None
        result.reason = str(error)
        return result
    result.compile_s = time.monotonic() - start_s
    _add_layers(result, read_layers(reply["tables"], setup.clock_hz))
    if result.status == "failed" and is_float(reply["tables"]):
        raise RunnerError(
            f"{path} computes in floating point, which an Ethos-U can't. "
            "Convert it with full integer quantisation, to int8."
        )
    return result
