"""Compiles a model for one system, and writes what Vela expects as a result."""

from __future__ import annotations

import time
import uuid
from collections import Counter
from datetime import datetime, timezone
from pathlib import Path

from runners import __version__, protocol
from runners.child import WorkerError
from runners.errors import RunnerError
from runners.protocol import Layer, ResultDocument
from runners.vela import VELA, compiler
from runners.vela.layers import CPU, NPU, is_float, read_layers
from runners.vela.options import Setup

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
        reply = compiler.call(python, source_path=str(path), ini=setup.ini(), flags=setup.flags())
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
