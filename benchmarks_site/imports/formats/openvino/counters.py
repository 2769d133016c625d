"""Reads benchmark_app's layer counters, from its CSV and JSON reports or the table of -pc.

The tool lists the counters for each request, and a layer's time is their mean.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from benchmarks_site.imports.formats.base import Answers, Draft, Source, trim_float
from benchmarks_site.imports.formats.merge import LayerTable, nearest_runs
from benchmarks_site.imports.formats.openvino.run import cells_by_line, parse_cell_ms
from runners.tool_output.kernels import overall_precision
from runners.tool_output.openvino import precision_of

_STATUS = re.compile(r"(?:status\.)?(?:executed|not_run|optimized_out) ?layertype: ?", re.I)
_TIME = re.compile(r"realtime(?: ?\((\w{1,9})\))?: ?(\S+) (?=cpu)", re.I)
_KERNEL = re.compile(r"exectype: ?(?!realtime)(\S+)", re.I)
_TOTAL = re.compile(r"total time: ?(\S{1,40}) (milli|micro)seconds", re.I)
# Some releases print Python's timedelta, whatever unit follows it.
_TIMEDELTA = re.compile(r"(\d{1,2}):(\d\d):(\d\d(?:\.\d{1,9})?)")
_CONV_OR_MATMUL = re.compile(r"convolution|fully_?connected|matmul|gemm", re.I)
TITLE = "OpenVINO layer counters"
_HEADER = re.compile(r'(?:layername|execstatus)"? ?([;,\t])', re.I)
_TIME_COLUMN = re.compile(r"realtime ?\((\w{1,9})\)")
_PRINTED_TOTAL = re.compile(r"total time: ?(\S{1,40}) milliseconds", re.I)


class _LayerCounter(NamedTuple):
    """One layer's time in one request."""

    name: str
    op: str
    kernel: str
    time_ms: float


@dataclass
class RequestCounters:
    """The counters of one request. If it has no total, it was cut short."""

    line: int | None = None
    counters: list[_LayerCounter] = field(default_factory=list)
    total_ms: float | None = None


def _time_ms(source: Source, text: str, unit: str, number: int) -> float:
    if clock := _TIMEDELTA.fullmatch(text):
        hours, minutes, seconds = map(float, clock.groups())
        return trim_float(((hours * 60 + minutes) * 60 + seconds) * 1000)
    return source.time_ms(text, unit, number, "realTime")


@dataclass
class PrintedCounters:
    """Collects what -pc and -pcsort print."""

    source: Source
    requests: list[RequestCounters] = field(default_factory=list)
    is_sorted: bool = False

    def read_line(self, number: int, line: str) -> bool:
        """Reads a line with single spaces, and returns whether it was part of a table."""
        is_open = bool(self.requests) and self.requests[-1].total_ms is None
        if (status := _STATUS.search(line)) and (time := _TIME.search(line, status.end())):
            if not is_open:
                self.requests.append(RequestCounters(number))
            kernel = _KERNEL.search(line, status.end())
            op = line[status.end() : min(time.start(), (kernel or time).start())].strip()
            # The releases that name no unit print microseconds.
            time_ms = _time_ms(self.source, time[2], time[1] or "us", number)
            name = line[: status.start()].strip()
            self.requests[-1].counters.append(
                _LayerCounter(name, op, kernel[1] if kernel else "", time_ms)
            )
            self.is_sorted |= "proportion:" in line.lower()
            return True
        if is_open and (total := _TOTAL.search(line)):
            request, unit = self.requests[-1], "ms" if total[2].lower() == "milli" else "us"
            request.total_ms = _time_ms(self.source, total[1], unit, number)
            # Any prefix before the total, such as a timestamp, is before each name too.
            prefix_words = len(line[: total.start()].split())
            request.counters = [
                counter._replace(name=counter.name.split(" ", prefix_words)[-1])
                for counter in request.counters
            ]
            return True
        return False


def _check_total(source: Source, request: RequestCounters) -> None:
    if request.total_ms is None:
        raise source.error("these counters have no total, so they were cut short", request.line)
    sum_ms = sum(counter.time_ms for counter in request.counters)
    # Rows are rounded to 0.001 ms, and one kind of total to 0.01 ms.
    if abs(sum_ms - request.total_ms) > 0.0051 + 0.0005 * len(request.counters) + 1e-4 * sum_ms:
        problem = f"these counters add up to {sum_ms:g} ms, not to their total of "
        raise source.error(f"{problem}{request.total_ms:g} ms, so rows are missing", request.line)


def layer_fields(
    source: Source, requests: list[RequestCounters], is_sorted: bool
) -> dict[str, Any]:
    """Returns a document's layers and profile, and its precision if kernels' names show it."""
    for request in requests:
        _check_total(source, request)
    used = [request for request in requests if any(counter.time_ms for counter in request.counters)]
    if not used:
        raise source.no_timings("Every counter is zero")
    totals_ms = defaultdict[tuple[str, str, str, int], float](float)
    for request in used:
        # A log shortens names, so several layers can share one.
        seen = Counter[tuple[str, str, str]]()
        for name, op, kernel, time_ms in request.counters:
            seen[name, op, kernel] += 1
            totals_ms[name, op, kernel, seen[name, op, kernel]] += time_ms
    layers: list[dict[str, Any]] = [
        {
            "name": name,
            "op": op or None,
            "time_ms": trim_float(round(total_ms / len(used), 9)),
            "implementation": kernel or None,
            "precision": precision_of({"primitiveType": kernel}),
        }
        for (name, op, kernel, _), total_ms in totals_ms.items()
        if total_ms
    ]
    notes = ["Counters at zero are left out: those nodes were fused away, or took under 1 µs."]
    if len(used) > 1:
        notes.append(f"Each time is the mean of {len(used)} requests.")
    if is_sorted:
        notes.append("The layers may be in the order of their times, not the order they ran in.")
    fields: dict[str, Any] = {"layers": layers, "profile": {"clock": "device", "notes": notes}}
    precisions = [
        layer["precision"] for layer in layers if _CONV_OR_MATMUL.search(layer["op"] or "")
    ]
    if precisions and all(precisions):
        fields["precision"], shares = overall_precision(precisions)
        notes += ["The precision is read from the kernels' names.", *shares]
    return fields


class _Node(msgspec.Struct):
    name: str
    node_type: str
    real_time: float
    exec_type: str = ""


class _Nodes(msgspec.Struct):
    nodes: list[_Node]
    total_real_time: float | str


class _CountersJson(msgspec.Struct):
    report_type: str = "sorted"
    detailed_performance: list[_Nodes] = []
    avg_performance: _Nodes | None = None


@dataclass
class _SortedTable(LayerTable):
    """The table of -pcsort, used only if its run lacks the unsorted counters, which say more."""

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        runs = nearest_runs(self.source, [d for d in drafts if d.format.startswith(self.tool)])
        if len(runs) == 1 and runs[0].fields.get("layers"):
            runs[0].sources.append(self.source)
        else:
            super().apply(drafts, answers)


def detect(source: Source) -> bool:
    if source.is_json:
        return source.has('"detailed_performance"') or source.has('"avg_performance"')
    return source.has("layertype", "realtime", "exectype")


def _from_json(source: Source) -> tuple[list[RequestCounters], bool]:
    """Returns the requests' counters, and whether they are sorted by time."""
    report = source.json(_CountersJson)
    average = report.avg_performance
    if average and len(average.nodes) == 1 and report.report_type == "average":
        raise source.no_timings(
            "Python's benchmark_app writes only the first node to this report. "
            "Use -report_type detailed_counters"
        )
    requests = [
        RequestCounters(
            None,
            [_LayerCounter(n.name, n.node_type, n.exec_type, n.real_time) for n in table.nodes],
            source.number(str(table.total_real_time), column="total_real_time"),
        )
        for table in ([average] if average else report.detailed_performance)
    ]
    return requests, report.report_type == "sorted"


def _from_csv(source: Source, delimiter: str) -> tuple[list[RequestCounters], bool]:
    """Returns the requests' counters, and whether they are sorted by time."""
    requests: list[RequestCounters] = []
    names: list[str] = []
    unit = ""
    for number, cells in cells_by_line(source, delimiter):
        if "execstatus" in map(str.lower, cells):
            units = [_TIME_COLUMN.fullmatch(cell.lower()) for cell in cells]
            if not (stated := next(filter(None, units), None)):
                raise source.error("there is no column like realTime (ms)", number)
            unit, names = stated[1], [cell.lower().partition("(")[0].strip() for cell in cells]
            requests.append(RequestCounters(number))
            continue
        if not requests or requests[-1].total_ms is not None:
            continue
        row = dict(zip(names, cells, strict=False))
        if total := _PRINTED_TOTAL.search(cells[0]):
            requests[-1].total_ms = source.number(total[1], number)
        # The next cell shows that the time was not cut.
        elif row.get("cputime") and "realtime" in row:
            time_ms = parse_cell_ms(source, row["realtime"], unit, number, "realTime")
            if row.get("execstatus"):
                name, op, kernel = (row.get(n, "") for n in ("layername", "layertype", "exectype"))
                requests[-1].counters.append(_LayerCounter(name, op, kernel, time_ms))
            else:
                requests[-1].total_ms = time_ms
    return requests, any("%" in name or name == "proportion" for name in names)


def _from_console(source: Source) -> tuple[list[RequestCounters], bool]:
    printed = PrintedCounters(source)
    for number, line in source.lines():
        printed.read_line(number, " ".join(line.split()))
    return printed.requests, printed.is_sorted


def read(source: Source) -> list[LayerTable]:
    if source.is_json:
        requests, is_sorted = _from_json(source)
    elif header := _HEADER.search(source.text):
        requests, is_sorted = _from_csv(source, header[1])
    else:
        requests, is_sorted = _from_console(source)
    if not requests:
        raise source.no_timings("It lists no layers")
    fields = layer_fields(source, requests, is_sorted)
    fields |= {
        "runtime": {"name": "openvino"},
        "options": {"profiled": True},
        "timed_by": "runtime",
    }
    kind = _SortedTable if is_sorted else LayerTable
    return [kind(source, "openvino", Draft(source.name, fields))]
