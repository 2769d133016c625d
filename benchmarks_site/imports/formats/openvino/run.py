"""benchmark_app's CSV files, which stack several tables, and so are read a line at a time.

What one run of OpenVINO's benchmark_app means, whether a log or a report tells of it.
"""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from benchmarks_site.estimates.targets import NCS, NCS2
from benchmarks_site.imports.formats.base import Draft, Source, model_hint, tidy

_WITH_UNIT = re.compile(r"(.*\d) ?([nuµμm]?s)", re.I)


def cells_by_line(source: Source, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in source.lines():
        try:
            yield number, [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
        except csv.Error as error:
            raise source.error(error, number) from None


def cell_ms(source: Source, text: str, unit: str, line: int | None, column: str) -> float:
    """A unit in the cell wins over its heading's."""
    own = _WITH_UNIT.fullmatch(text)
    return source.time_ms(own[1] if own else text, own[2] if own else unit, line, column)


_LATENCIES = {"mean": "mean", "50": "p50", "90": "p90", "99": "p99"}
_LONG_FLAGS = {
    "path_to_model": "m",
    "target_device": "d",
    "number_threads": "nthreads",
    "number_streams": "nstreams",
    "maximum_inference_rate": "max_irate",
}
_ASKED_PRECISIONS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16"}
_STICKS = {"ma2450": NCS, "ma2480": NCS2}


@dataclass
class Run:
    line: int | None = None
    version: str | None = None
    device: str = ""
    device_name: str = ""
    is_async: bool | None = None
    requests: int | None = None
    # Whether each call is given its inputs anew.
    fills_inputs: bool | None = None
    batch: int | None = None
    iterations: int | None = None
    duration_ms: float | None = None
    compile_ms: float | None = None
    throughput_per_s: float | None = None
    # By `mean`, `min`, `max`, or the percentile's number.
    latencies_ms: dict[str, float] = field(default_factory=dict)
    has_several_shapes: bool = False
    is_profiled: bool = False
    flags: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)

    def set_flag(self, name: str, value: str) -> None:
        name = name.lstrip("-").lower()
        self.flags[_LONG_FLAGS.get(name, name)] = value.strip("\"'")


def _in_flight(source: Source, run: Run, notes: list[str]) -> int | None:
    """How many requests ran at once. None if several did, but how many is unknown."""
    if run.is_async is not None:
        if run.is_async and run.requests == 1:
            notes.append("The asynchronous API had one request, so calls ran one at a time.")
        return run.requests if run.is_async else 1
    latency_ms = run.latencies_ms.get("mean") or run.latencies_ms.get("50")
    if not (latency_ms and run.iterations and run.duration_ms):
        problem = "this does not say whether calls overlapped. Include benchmark_app's Step 10"
        raise source.error(problem, run.line)
    # Little's law.
    count = max(1, round(min(run.iterations * latency_ms / run.duration_ms, 1e9)))
    notes.append(f"Requests in flight: {count}, inferred from the count, duration and latency.")
    return count


def _hints(run: Run, device: str) -> dict[str, str]:
    hints = model_hint(run.flags.get("m", ""))
    named = f"{device} {run.flags.get('d', '')}".lower()
    stick = next((name for chip, name in _STICKS.items() if chip in named), "")
    if hardware := stick or run.device_name:
        hints["hardware"] = hardware
    if run.throughput_per_s and run.duration_ms and run.iterations:
        items = run.throughput_per_s * run.duration_ms / 1000 / run.iterations
        if 0.9 < items < 1e6 and abs(items - round(items)) < 0.1:
            hints["batch"] = str(round(items))
    return hints


def _options(run: Run, kind: str, is_async: bool) -> dict[str, Any]:
    """Under the names that our own runner gives them."""
    options: dict[str, Any] = {"profiled": True} if run.is_profiled else {}
    if kind not in ("", "cpu", "myriad"):
        options["device"] = kind
    flags = {"nthreads": "threads", "max_irate": "max_irate"}
    for flag, name in (flags | {"nstreams": "streams"} if is_async else flags).items():
        if (text := run.flags.get(flag, "0")) not in ("", "0"):
            options[name] = int(text) if re.fullmatch(r"[0-9]{1,6}", text) else text
    return options


def _add_scope(draft: Draft, run: Run, kind: str) -> None:
    if kind == "myriad":
        draft.fields |= {"timing_scope": "host", "precision": "fp16"}
        draft.why_asked = {"hardware": "The file names only MYRIAD, which several sticks share."}
        draft.notes.append("A stick computes in fp16, and each call includes its transfers.")
    elif run.fills_inputs:
        draft.fields["timing_scope"] = "host"
    elif run.fills_inputs is not None:
        draft.fields["timing_scope"] = "device"
        draft.notes.append("The inputs were filled once, so the timing leaves out copying them.")


def to_draft(source: Source, run: Run) -> Draft:
    device = run.device or run.flags.get("d", "")
    kind = re.sub(r"\.[^,]*", "", device.lower())
    # A report rounds to 0.01 ms, so a zero is only a small figure.
    figures_ms = {name: value for name, value in run.latencies_ms.items() if value}
    draft = Draft(source.place(run.line), {}, _hints(run, device))
    in_flight = _in_flight(source, run, draft.notes)
    environment = {f"latency_{n}_ms": ms for n, ms in figures_ms.items() if n not in _LATENCIES}
    environment |= _stated(iterations=run.iterations, duration_ms=run.duration_ms)
    settings = _stated(device=device) | run.settings
    draft.fields = _stated(
        runtime=_stated(name="openvino", version=run.version, settings=settings),
        batch=run.batch,
        precision_requested=_ASKED_PRECISIONS.get(run.flags.get("infer_precision", "").lower()),
        scenario="sync" if in_flight == 1 else "async",
        concurrency=in_flight,
        options=_options(run, kind, in_flight != 1),
        throughput_per_s=run.throughput_per_s,
        compile_s=run.compile_ms and tidy(run.compile_ms / 1000),
        timed_by="runtime",
        environment=environment,
        **{f"latency_{ours}_ms": figures_ms.get(name) for name, ours in _LATENCIES.items()},
    )
    _add_scope(draft, run, kind)
    if in_flight != 1:
        draft.notes.append("Requests overlapped, so the latency is not that of one call alone.")
    if run.has_several_shapes:
        draft.warnings.append("The run mixed several input shapes, and its figures cover them all.")
    return draft


def _stated(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
