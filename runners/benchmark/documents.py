"""Turns what a sweep found into result documents, with their checks, notes and warnings."""

from __future__ import annotations

import uuid
from dataclasses import replace
from datetime import datetime, timezone
from statistics import mean, median
from typing import Any, Sequence, cast

from runners import __version__
from runners.benchmark.load import check_pace, delivered_per_s, load_warnings
from runners.benchmark.measurement import Measurement, MeasurementRecord
from runners.devices.jetson.device import JetsonDevice
from runners.protocol import result as protocol
from runners.protocol.result import Run, mean_latency_ms
from runners.worker.messages import Facts

MAX_DRIFT = 0.10
MAX_SPREAD = 0.20
_MIN_SAMPLES_FOR_DRIFT = 15


def _drift(samples_ms: Sequence[float]) -> float:
    third = len(samples_ms) // 3
    return median(samples_ms[-third:]) / median(samples_ms[:third]) - 1


def steadiness_warnings(runs: Sequence[Run], with_pauses: bool = False) -> list[str]:
    """Warns of timings that may not repeat. That never makes a result invalid."""
    warnings = []
    drifts = [_drift(r.samples_ms) for r in runs if len(r.samples_ms) >= _MIN_SAMPLES_FOR_DRIFT]
    drift = median(drifts) if drifts else 0
    if drift > MAX_DRIFT:
        cause = (
            "lowering its clocks between requests, or throttling"
            if with_pauses
            else "throttling: check its cooling"
        )
        warnings.append(f"Calls became {drift:.0%} slower during a run. The device may be {cause}.")
    elif drift < -MAX_DRIFT:
        warnings.append(
            f"Calls became {-drift:.0%} faster during a run. Try a higher --effort, which warms "
            "up for longer."
        )

    medians_ms = [median(run.samples_ms) for run in runs]
    spread = max(medians_ms) / min(medians_ms) - 1 if medians_ms else 0
    if spread > MAX_SPREAD:
        warnings.append(
            f"The slowest process's median is {spread:.0%} above the fastest's. Try a quieter "
            "machine or a higher --effort."
        )
    return warnings


_WORST_FIRST = ("fail", "unchecked", "pass")


def _output_check(found: MeasurementRecord) -> protocol.Check:
    untimed = protocol.Check(protocol.OUTPUT_CHECK, "unchecked", "Nothing was timed.")
    return min(found.output_checks, key=lambda c: _WORST_FIRST.index(c.verdict), default=untimed)


def _notes(measurement: Measurement) -> list[str]:
    workload = measurement.workload
    notes = [*(workload.notes if workload else ()), *measurement.found.notes]
    found = measurement.found
    if left_out := len(found.processes) - len(found.counted):
        notes.append(
            f"Other work disturbed {left_out} of {len(found.processes)} processes, which are "
            "left out."
        )
    return list(dict.fromkeys(notes))


def _warnings(measurement: Measurement) -> list[str]:
    found, processes = measurement.found, measurement.model.effort.processes
    # Waits in a queue swing by chance, so under load it is the calls that should be steady.
    calls = [protocol.Run(run.calls_ms) for run in found.served] or found.runs
    if found.worst_interference.is_disturbed:
        cause = found.worst_interference.describe()
        # That explains any drift or spread, whose own warnings would blame the device.
        warnings = [f"While it was timed, {cause}. Run it again when the machine is quiet."]
    else:
        warnings = steadiness_warnings(calls, with_pauses=bool(found.served))
    watched = [warning for process in found.counted for warning in process.warnings]
    warnings += dict.fromkeys([*watched, *found.warnings])
    rate_per_s = measurement.configuration.rate_per_s
    if rate_per_s and found.served and not found.failure:
        warnings += load_warnings(rate_per_s, measurement.batch, found.served)
    if not (found.failure or found.was_overrun) and len(found.processes) < processes:
        warnings.append(f"Stopped after {len(found.processes)} of {processes} processes.")
    return warnings


def _evidence(facts: Facts) -> dict[str, Any]:
    """Returns the document's fields that say how the model ran."""
    fields: dict[str, Any] = {}
    if any(facts.get("placement", {}).values()):
        fields["placement"] = protocol.Placement(facts["target"], facts["placement"])
    if "kernels" in facts:
        fields["fusion"] = protocol.Fusion(facts["kernels"], facts.get("fused_kernels"))
    if "tuning" in facts:
        fields["tuning"] = protocol.Tuning(**facts["tuning"])
    return fields


def _conditions(found: MeasurementRecord) -> dict[str, Any]:
    """Returns what was watched during the processes that count, for the result's environment."""
    conditions = dict(found.device_state)
    for process in found.counted:
        conditions.update(process.device_state)
    if found.processes:
        worst = found.worst_interference
        conditions.update(
            cpu_waiting_share=round(worst.waiting_share, 3),
            cpu_stolen_share=round(worst.stolen_share, 3),
            cpu_neighbour_share=round(worst.neighbour_share, 3),
            retakes=found.retakes,
        )
    return conditions


def _document(measurement: Measurement) -> protocol.ResultDocument:
    asked, found = measurement.configuration, measurement.found
    device, checks = asked.device, [_output_check(found)]
    if asked.rate_per_s and found.served:
        checks.append(check_pace(asked.rate_per_s, found.served))
    checks += found.other_checks
    faults = [check.detail for check in checks if check.verdict == "fail"]
    status: protocol.Status = "ok"
    if found.failure:
        status = "failed"
    elif faults:
        status = "invalid"
    # A run whose precision nothing confirms must not pass for the one that was asked for.
    unconfirmed = "unknown" if found.runs and asked.precision not in (None, "fp32") else None
    ran = found.facts.get("precision") or unconfirmed or measurement.precision
    # These share a name and a price with the board or processor that they are part of.
    parts = ("cpu", "dla") if isinstance(device, JetsonDevice) else ("gpu", "npu")
    part = {"device": device.kind} if device.kind in parts else {}
    powers_w = [process.power_w for process in found.counted if process.power_w]
    return protocol.ResultDocument(
        schema_version=protocol.SCHEMA_VERSION,
        id=str(uuid.uuid4()),
        model=measurement.model.describe(measurement.workload),
        hardware=protocol.Hardware(device.hardware_name),
        device=protocol.Device(device.fingerprint, device.label),
        runtime=protocol.Runtime(
            asked.runtime, found.reply.get("version"), found.reply.get("settings", {})
        ),
        precision=cast("protocol.Precision", ran),
        precision_requested=cast("protocol.Precision | None", asked.precision),
        batch=measurement.batch,
        options={
            **asked.asked(),
            **measurement.model.input_options(),
            **part,
            **measurement.device_options,
        },
        scenario="load" if asked.rate_per_s else "sync",
        rate_per_s=asked.rate_per_s,
        throughput_per_s=delivered_per_s(found.served) if found.served else None,
        timing_scope="host",
        timed_by="runtime" if asked.spec.times_itself else "runner",
        runs=found.runs,
        status=status,
        reason=found.failure or " ".join(faults) or None,
        measured_at=datetime.now(timezone.utc).isoformat(),
        compile_s=found.reply.get("compile_s"),
        power_w=round(mean(powers_w), 3) if powers_w else None,
        power_scope=cast("protocol.PowerScope | None", found.power_scope),
        quantization=found.quantization,
        calibration=found.calibration,
        accuracy=found.accuracy,
        runner=protocol.Runner(__version__, measurement.model.effort.name),
        environment={
            **device.environment(),
            **_conditions(found),
            "python": found.reply.get("python"),
            "numpy": found.reply.get("numpy"),
        },
        checks=checks,
        warnings=_warnings(measurement),
        notes=_notes(measurement),
        layers=found.layers,
        profile=found.profile,
        output_shapes=found.output_shapes,
        disturbed=found.worst_interference.is_disturbed,
        **_evidence(found.facts),
    )


def assemble(measurements: Sequence[Measurement]) -> list[protocol.ResultDocument]:
    """Returns one result for each configuration that was timed at all, or that failed."""
    pairs = [
        (m.configuration, _document(m)) for m in measurements if m.found.runs or m.found.failure
    ]
    # Under load, throughput is the rate asked for, with fusion or without.
    valid = [(a, r) for a, r in pairs if r.status == "ok" and not r.disturbed and not a.rate_per_s]
    for asked, result in valid:
        unfused = next(
            (r for a, r in valid if a == replace(asked, fusion="off") and a != asked), None
        )
        slow_ms, fast_ms = (
            mean_latency_ms(unfused.runs if unfused else []),
            mean_latency_ms(result.runs),
        )
        if result.fusion and slow_ms and fast_ms:
            result.fusion.throughput_gain = round(slow_ms / fast_ms, 3)
    return [result for _, result in pairs]
