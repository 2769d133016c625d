"""Reads benchmark_app's benchmark_report.csv and .json, from its Python and C++ versions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from benchmarks_site.imports.formats.base import Draft, Source
from benchmarks_site.imports.formats.openvino.run import (
    BenchmarkAppRun,
    cells_by_line,
    parse_cell_ms,
    to_draft,
)

TITLE = "OpenVINO benchmark_app report"

_SECTIONS = {
    "command line parameters": "cmd_options",
    "configuration setup": "configuration_setup",
    "execution results": "execution_results",
    "group latencies": "groups",
}
# The two versions name things differently. The keys are in lower case, and without units.
_SYNONYMS = {
    "number of parallel infer requests": "nireq",
    "total number of iterations": "iterations num",
    "total execution time": "execution time",
    "load network time": "compile model time",
    "load model time": "compile model time",
    "latency": "latency median",
    "median latency": "latency median",
    "avg latency": "latency avg",
    "average latency": "latency avg",
    "min latency": "latency min",
    "max latency": "latency max",
}
_UNIT = re.compile(r" ?\((\w{1,2}|[^\x00-\x7f]{2,3}s)\)$")
_PERCENTILE = re.compile(r"latency \((\d{1,3}) percentile\)")


class _ReportJson(msgspec.Struct):
    cmd_options: dict[str, object] = {}
    configuration_setup: dict[str, object] = {}
    execution_results: dict[str, object] = {}


@dataclass
class _BenchmarkReport:
    """The values of one report, under the same names whichever version wrote it."""

    source: Source
    run: BenchmarkAppRun
    # Each value has its unit and its line, and is keyed by section and name.
    cells: dict[tuple[str, str], tuple[str, str, int | None]] = field(default_factory=dict)

    def add(self, section: str, label: str, text: str, line: int | None = None) -> None:
        if section == "cmd_options":
            self.run.set_flag(label, text)
            return
        name = " ".join(label.lower().replace("_", " ").split())
        unit = _UNIT.search(name)
        name = name[: unit.start()] if unit else name
        if percentile := _PERCENTILE.fullmatch(name):
            self.add(section, "percentile boundary", percentile[1], line)
            name = "latency"
        self.run.has_several_shapes |= section == "groups" or name in ("group", "group latencies")
        # The first value of a name is for the whole run. Those for each input shape follow it.
        cell = text, unit[1] if unit else "ms", line
        self.cells.setdefault((section, _SYNONYMS.get(name, name)), cell)

    def text(self, name: str, section: str = "configuration_setup") -> str:
        return self.cells.get((section, name), ("",))[0]

    def integer(self, name: str, section: str = "configuration_setup") -> int | None:
        text = self.text(name, section)
        # A dynamic batch is a question mark or a range.
        if not text or "?" in text or ".." in text:
            return None
        if not (match := re.fullmatch(r"([0-9]{1,12})(?:[.,]0+)?", text)):
            line = self.cells[section, name][2]
            raise self.source.error(f"{text[:40]!r} is not a whole number", line, name)
        return int(match[1])

    def time_ms(self, name: str) -> float | None:
        cell = self.cells.get(("execution_results", name))
        return parse_cell_ms(self.source, *cell, name) if cell else None

    def to_draft(self) -> Draft:
        run, results = self.run, "execution_results"
        if (results, "throughput") not in self.cells:
            error = self.text("error", results)[:200]
            raise self.source.no_timings(
                f"benchmark_app failed: {error}" if error else "It ends before the throughput"
            )
        text, _, line = self.cells[results, "throughput"]
        run.throughput_per_s = self.source.number(text, line, "throughput")
        run.device = self.text("target device").upper()
        run.is_async = {"sync": False, "async": True}.get(self.text("api").lower())
        run.requests, run.batch = self.integer("nireq"), self.integer("batch size")
        if run.is_async is not None:
            # Releases before 2022 state no mode: they always fill the inputs once.
            mode = self.text("benchmark mode") or self.text("inference only")
            run.fills_inputs = mode.lower() in ("full", "false")
        kind = run.flags.get("report_type", "").lower()
        run.is_profiled = kind.endswith(("average_counters", "detailed_counters")) or any(
            run.flags.get(flag, "false").lower() != "false" for flag in ("pc", "pcsort")
        )
        run.iterations = self.integer("iterations num", results)
        run.duration_ms = self.time_ms("execution time")
        run.compile_ms = self.time_ms("compile model time")
        percent = str(self.integer("percentile boundary", results) or 50)
        for statistic, name in (
            (percent, "median"),
            ("mean", "avg"),
            ("min", "min"),
            ("max", "max"),
        ):
            run.latencies_ms[statistic] = self.time_ms(f"latency {name}") or 0
        return to_draft(self.source, run)


def detect(source: Source) -> bool:
    if source.is_json:
        return source.has('"cmd_options"') or source.has('"configuration_setup"')
    return source.has("configuration setup", "target device") or (
        source.has("command line parameters") and source.has("execution results")
    )


def _from_json(source: Source) -> _BenchmarkReport:
    report = _BenchmarkReport(source, BenchmarkAppRun())
    for section, values in msgspec.structs.asdict(source.json(_ReportJson)).items():
        for name, value in values.items():
            # Python writes each input shape's figures over those of the whole run.
            is_overwritten = "group" in values and name in (
                "avg latency",
                "min latency",
                "max latency",
            )
            if value is not None and not is_overwritten:
                report.add(section, name, str(value))
    return report


def _from_csv(source: Source) -> Iterator[_BenchmarkReport]:
    match = re.search(r'(?:target device|throughput)"? ?([;,\t])', source.text, re.I)
    delimiter = match[1] if match else ";"
    report, section, cells, number = None, "", [""], 0
    for number, cells in cells_by_line(source, delimiter):
        if heading := _SECTIONS.get(" ".join(cells[0].lower().split())):
            if report is None or (
                section in ("execution_results", "groups") and heading != "groups"
            ):
                yield from filter(None, [report])
                report = _BenchmarkReport(source, BenchmarkAppRun(number))
            section = heading
        elif report and cells[0] and len(cells) > 1:
            if section == "execution_results" and cells[0].lower() != "error" and any(cells[2:]):
                raise source.error("there is more than one value", number, cells[0][:40])
            report.add(section, cells[0], cells[1], number)
    # The tool ends each line, and prints at least two decimals.
    may_be_cut = cells[0].lower() == "throughput" and not source.text.endswith(("\n", "\r"))
    if may_be_cut and not re.search(r"[.,]\d\d", "".join(cells[1:])):
        raise source.error("the file is cut short within this figure", number, "throughput")
    yield from filter(None, [report])


def read(source: Source) -> list[Draft]:
    reports = [_from_json(source)] if source.is_json else list(_from_csv(source))
    if not reports:
        raise source.no_timings("It has no section called Execution results")
    return [report.to_draft() for report in reports]
