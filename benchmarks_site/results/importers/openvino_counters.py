"""benchmark_app's layer counters: its CSV and JSON reports, or the table that -pc prints."""

import re
from dataclasses import dataclass

import msgspec

from benchmarks_site.results.importers.base import Answers, Draft, Source
from benchmarks_site.results.importers.joining import LayerTable, beside
from benchmarks_site.results.importers.openvino_cells import cell_ms, cells_by_line
from benchmarks_site.results.importers.openvino_layers import (
    Count,
    PrintedCounters,
    Request,
    layer_fields,
)

TITLE = "OpenVINO layer counters"

_HEADER = re.compile(r'(?:layername|execstatus)"? ?([;,\t])', re.I)
_TIME_COLUMN = re.compile(r"realtime ?\((\w{1,9})\)")
_PRINTED_TOTAL = re.compile(r"total time: ?(\S{1,40}) milliseconds", re.I)


class _Node(msgspec.Struct):
    name: str
    node_type: str
    real_time: float
    exec_type: str = ""


class _Nodes(msgspec.Struct):
    nodes: list[_Node]
    total_real_time: float | str


class _Json(msgspec.Struct):
    report_type: str = "sorted"
    detailed_performance: list[_Nodes] = []
    avg_performance: _Nodes | None = None


@dataclass
class _SortedTable(LayerTable):
    """-pcsort writes this as well as the counters in their own order, which say more."""

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        runs = beside(self.source, [d for d in drafts if d.format.startswith(self.tool)])
        if len(runs) == 1 and runs[0].fields.get("layers"):
            runs[0].sources.append(self.source)
        else:
            super().apply(drafts, answers)


def detect(source: Source) -> bool:
    if source.is_json:
        return source.has('"detailed_performance"') or source.has('"avg_performance"')
    return source.has("layertype", "realtime", "exectype")


def _from_json(source: Source) -> tuple[list[Request], bool]:
    report = source.json(_Json)
    average = report.avg_performance
    if average and len(average.nodes) == 1 and report.report_type == "average":
        raise source.no_timings(
            "Python's benchmark_app writes only the first node to this report. "
            "Use -report_type detailed_counters"
        )
    requests = [
        Request(
            None,
            [Count(n.name, n.node_type, n.exec_type, n.real_time) for n in table.nodes],
            source.number(str(table.total_real_time), column="total_real_time"),
        )
        for table in ([average] if average else report.detailed_performance)
    ]
    return requests, report.report_type == "sorted"


def _from_csv(source: Source, delimiter: str) -> tuple[list[Request], bool]:
    requests: list[Request] = []
    names: list[str] = []
    unit = ""
    for number, cells in cells_by_line(source, delimiter):
        if "execstatus" in map(str.lower, cells):
            units = [_TIME_COLUMN.fullmatch(cell.lower()) for cell in cells]
            if not (stated := next(filter(None, units), None)):
                raise source.error("there is no column like realTime (ms)", number)
            unit, names = stated[1], [cell.lower().partition("(")[0].strip() for cell in cells]
            requests.append(Request(number))
            continue
        if not requests or requests[-1].total_ms is not None:
            continue
        row = dict(zip(names, cells, strict=False))
        if total := _PRINTED_TOTAL.search(cells[0]):
            requests[-1].total_ms = source.number(total[1], number)
        # The next cell shows that the time was not cut.
        elif row.get("cputime") and "realtime" in row:
            time_ms = cell_ms(source, row["realtime"], unit, number, "realTime")
            if row.get("execstatus"):
                name, op, kernel = (row.get(n, "") for n in ("layername", "layertype", "exectype"))
                requests[-1].counts.append(Count(name, op, kernel, time_ms))
            else:
                requests[-1].total_ms = time_ms
    return requests, any("%" in name or name == "proportion" for name in names)


def _from_console(source: Source) -> tuple[list[Request], bool]:
    printed = PrintedCounters(source)
    for number, line in source.lines():
        printed.take(number, " ".join(line.split()))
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
