"""Calls Vela in a child process, to inspect a model or to get its estimate as a result."""

from __future__ import annotations

import tempfile
import time
import uuid
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from runners import __version__
from runners.benchmark.vela.options import VelaSetup
from runners.benchmark.worker_process import WorkerError, run_worker
from runners.errors import RunnerError
from runners.protocol import result as protocol
from runners.protocol.result import Layer, ResultDocument
from runners.tool_output import vela

_INSTALL_HINT = "pip install 'ethos-u-vela>=5.2,<6' (it needs Python 3.10 or newer)"
_OLDEST_VERSION = (5, 2)
_DEADLINE_S = 3600
_NOT_RUN_DETAIL = "Estimated by Vela. Nothing ran, on an Ethos-U or elsewhere."
_NESTED_FIELDS = {
    "hardware": protocol.Hardware,
    "device": protocol.Device,
    "runtime": protocol.Runtime,
    "placement": protocol.Placement,
    "profile": protocol.Profile,
}


def run_vela_worker(python: str, **request: Any) -> dict[str, Any]:
    """Runs the Vela worker with this request, and returns its reply."""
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
        reply = run_vela_worker(python, **({"source_path": str(path)} if path else {}))
    except WorkerError as error:
        # The version comes first, so Vela itself works and the fault is the model's.
        if "version" in error.reply:
            raise RunnerError(f"{path} is corrupt. Download or convert it again.") from None
        cause = error.reply.get("error", error)
        raise RunnerError(f"Vela can't be imported ({cause}). Run: {_INSTALL_HINT}") from None
    if tuple(map(int, reply["version"].split(".")[:2])) < _OLDEST_VERSION:
        raise RunnerError(f"Vela {reply['version']} is too old. Run: {_INSTALL_HINT}")
    return reply


def _read_estimate(path: Path, tables: vela.Tables, clock_hz: float) -> vela.Fields:
    """Returns a result's fields from Vela's tables, or raises RunnerError for a float model."""
    layers = vela.read_layers(tables, clock_hz)
    timed = [layer for layer in layers if layer.get("time_ms")]
    if not timed and vela.is_float(tables):
        raise RunnerError(
            f"{path} computes in floating point, which an Ethos-U can't. "
            "Convert it with full integer quantisation, to int8."
        )
    total_ms = sum(layer["time_ms"] for layer in timed)
    fields = vela.latency_fields(total_ms, layers)
    if not timed:
        return fields
    counts = vela.count_places(layers)
    fields.update(vela.profile_fields(layers, total_ms), **vela.placement_fields(counts))
    fields["warnings"] = vela.fallback_warnings(counts, layers)
    # Only the debug database has the next two facts, so an imported estimate lacks them.
    transfer_bound = [
        layer for layer in timed if layer["transfer_cycles"] > layer["compute_cycles"]
    ]
    fields["notes"] = [
        f"Transfer-bound: {len(transfer_bound)} of {len(timed)} NPU layers, with "
        f"{sum(layer['time_ms'] for layer in transfer_bound) / total_ms:.0%} of the time."
    ]
    if any(layer["precision"] is None for layer in timed if layer["weight_bytes"]):
        fields["precision"] = "mixed"
    return fields


def estimate(
    path: Path, model: protocol.Model, batch: int, setup: VelaSetup, python: str, version: str
) -> ResultDocument:
    """Compiles the model for one system, and returns what Vela expects of it."""
    fields = vela.system_fields(setup.accelerator, setup.options, {**setup.system, **setup.mode})
    fields["runtime"]["version"], fields["precision"] = version, "int8"
    fields["measured_at"] = datetime.now(timezone.utc).isoformat(timespec="seconds")
    start_s = time.monotonic()
    try:
        reply = run_vela_worker(python, source_path=str(path), ini=setup.ini(), flags=setup.flags())
    except WorkerError as error:
        # These are Vela's own words, and it gives no other sign of a damaged file.
        if "Failed to load" in str(error):
            raise RunnerError(f"{path} is corrupt. Download or convert it again.") from None
        fields.update(status="failed", reason=str(error))
    else:
        fields["compile_s"] = time.monotonic() - start_s
        fields.update(_read_estimate(path, reply["tables"], setup.clock_hz))
    fields.update(
        {name: kind(**fields[name]) for name, kind in _NESTED_FIELDS.items() if name in fields}
    )
    fields["layers"] = [Layer(**layer) for layer in fields.get("layers", ())]
    return ResultDocument(
        protocol.SCHEMA_VERSION,
        str(uuid.uuid4()),
        model,
        batch=batch,
        origin="estimated",
        runner=protocol.Runner(__version__),
        checks=[protocol.Check(protocol.OUTPUT_CHECK, "unchecked", _NOT_RUN_DETAIL)],
        **fields,
    )
