"""LoadGen's mlperf_log_summary.txt, alone or in an MLPerf® Inference submission."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from benchmarks_site.imports.answers import parse_answer
from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement, tidy
from benchmarks_site.imports.formats.mlperf.entry import Place, label, model_fields, place_of
from benchmarks_site.imports.tables.text import NotOursError, TableError
from benchmarks_site.results import mlperf

TITLE = "MLPerf® LoadGen summary"
_FORMAT = "mlperf-summary"
_HEADING = "mlperf results summary"
_TIME = re.compile(
    r"(?:\bmean latency|(?<![\d.,])(?P<rank>\d\d)(?:[.,]00?)?(?:th)? percentile "
    r"(?:latency|(?P<estimate>estimate))) ?(?:\((?P<unit>[^\s()]{1,9})\))? ?: ?(?P<value>.*)"
)
_FACT = re.compile(
    r"\b(scenario|result is|(?:scheduled |completed )?(?:samples|tokens) per second"
    r"|samples per query|samples_per_query|target_qps|qps w/ loadgen overhead) ?: ?(.*)"
)
_UNMET = re.compile(
    r"\b(performance constraints|min duration|min queries|early stopping) satisfied ?: ?no\b"
)
_ENDS_IN_NUMBER = re.compile(r": ?[\d.,e+]{0,40}$")
_RATES = [
    f"{kind}{items} per second"
    for kind in ("", "scheduled ", "completed ")
    for items in ("samples", "tokens")
]
_STATISTICS = ("mean", "p50", "p90", "p99")


@dataclass
class _Summary:
    source: Source
    line: int
    # The first of each, with its line. Old MultiStream logs go on to each sample's latency.
    facts: dict[str, tuple[str, int]] = field(default_factory=dict)
    times_ms: dict[str, float] = field(default_factory=dict)
    unmet: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    is_advising: bool = False
    has_parameters: bool = False

    def take(self, number: int, line: str) -> None:
        lower = line.lower()
        advice = line.partition("* ")[2] if self.is_advising else ""
        self.is_advising = bool(advice) or lower.endswith("recommendations:")
        self.has_parameters |= "test parameters used" in lower
        if advice:
            self.advice.append(advice)
        elif match := _TIME.search(lower):
            name = f"p{match['rank']}" if match["rank"] else "mean"
            name = "early_stopping_" * bool(match["estimate"]) + name
            # Only the estimate is printed without its unit.
            time_ms = self.source.time_ms(match["value"], match["unit"] or "ns", number)
            self.times_ms.setdefault(name, time_ms)
        elif match := _UNMET.search(lower):
            self.unmet.append(match[1])
        elif match := _FACT.search(lower):
            self.facts.setdefault(match[1], (match[2], number))

    def text(self, name: str) -> tuple[str, int]:
        if name not in self.facts:
            raise self.source.error(f"this summary is cut short: it has no {name!r}", self.line)
        return self.facts[name]

    def number(self, *names: str) -> float:
        """The first of these that it has."""
        return self.source.number(*self.text(next((n for n in names if n in self.facts), names[0])))

    def count(self, name: str) -> int:
        if not (value := self.number(name)).is_integer():
            raise self.source.error(f"{name} is not a whole number", self.text(name)[1])
        return int(value)


def _whole_lines(source: Source) -> Iterator[tuple[int, str]]:
    """A whole log ends in words, so a number at the very end may have lost digits."""
    held = None
    for number, line in source.lines():
        if held:
            yield held
        held = number, " ".join(line.split())
    if held and (source.text[-1].isspace() or not _ENDS_IN_NUMBER.search(held[1])):
        yield held


def _summaries(source: Source) -> Iterator[_Summary]:
    summary = _Summary(source, next(source.lines(), (1, ""))[0])
    for number, line in _whole_lines(source):
        if _HEADING in line.lower():
            if "result is" in summary.facts or summary.times_ms:
                yield summary
            summary = _Summary(source, number)
        summary.take(number, line)
    yield summary


def _scenario(summary: _Summary, place: Place) -> str:
    text, line = summary.text("scenario")
    # LoadGen also had a "Multi Stream Free", which no round scored.
    name = mlperf.scenario_named(text)
    if name is None:
        raise summary.source.error(f"{text[:40]!r} is not a scenario that can be read", line)
    if name == "MultiStream" and "samples per query" in summary.facts:
        return "MultiStreamLegacy"
    # To LoadGen, Interactive is Server with tighter limits.
    return "Interactive" if (name, place.scenario) == ("Server", "Interactive") else name


def _figures(summary: _Summary, name: str) -> dict[str, Any]:
    scenario, times_ms = mlperf.SCENARIOS[name], summary.times_ms
    if scenario.latency is None:
        return {"throughput_per_s": summary.number("samples per second")}
    figures: dict[str, Any] = {f"latency_{s}_ms": times_ms[s] for s in _STATISTICS if s in times_ms}
    if scenario.ours == "load":
        rates = ("scheduled samples per second", "completed samples per second")
        figures["rate_per_s"] = summary.number(*rates)
        figures["throughput_per_s"] = summary.number(*reversed(rates))
    elif name == "MultiStreamLegacy":
        # Its only mean is of samples, not of queries.
        figures.pop("latency_mean_ms", None)
        figures["batch"] = streams = summary.count("samples per query")
        # A valid run keeps up with a query at each interval.
        if "target_qps" in summary.facts and summary.text("result is")[0] == "valid":
            figures["throughput_per_s"] = tidy(streams * summary.number("target_qps"))
    elif name == "MultiStream":
        figures["batch"] = summary.count("samples_per_query")
    else:
        figures["batch"] = 1
        if "qps w/ loadgen overhead" in summary.facts:
            figures["throughput_per_s"] = summary.number("qps w/ loadgen overhead")
    return figures


def _verdict(summary: _Summary) -> dict[str, str]:
    verdict, line = summary.text("result is")
    if verdict not in ("valid", "invalid"):
        raise summary.source.error(f"{verdict[:40]!r} is neither VALID nor INVALID", line)
    if verdict == "valid":
        return {}
    unmet = f" ({', '.join(summary.unmet[:4])} not satisfied)" if summary.unmet else ""
    reason = " ".join([f"LoadGen judged this run INVALID{unmet}.", *summary.advice[:4]])
    return {"status": "invalid", "reason": reason}


def _notes(summary: _Summary, name: str) -> Iterator[str]:
    statistic = mlperf.SCENARIOS[name].latency
    if statistic is None:
        yield "Offline sends every sample at once, so its latencies are queueing and are left out."
    if estimate_ms := summary.times_ms.get(f"early_stopping_{statistic}"):
        yield f"The official score would be the early-stopping estimate, {estimate_ms} ms."
    if name == "MultiStreamLegacy":
        yield "The batch is the number of streams, and throughput is streams × queries a second."
    yield from (mlperf.NOT_VERIFIED, mlperf.LEGEND)


def _draft(summary: _Summary, place: Place) -> Draft:
    name, verdict = _scenario(summary, place), _verdict(summary)
    loadgen = {
        "validity": summary.text("result is")[0].upper(),
        **{
            rate.replace(" ", "_"): summary.number(rate) for rate in _RATES if rate in summary.facts
        },
        **{f"{key}_ms": ms for key, ms in summary.times_ms.items() if key.startswith("early")},
    }
    fields = {
        "suite": mlperf.SUITE,
        "scenario": mlperf.SCENARIOS[name].ours,
        "environment": loadgen,
        **_figures(summary, name),
        **verdict,
    }
    if place.model:
        fields["model"] = model_fields(place.model, place.options.get("division", ""))
    draft = Draft(summary.source.place(summary.line), fields, notes=list(_notes(summary, name)))
    if not summary.has_parameters:
        draft.warnings.append("The summary is cut short, so some of its figures may be missing.")
    label(draft, **place.options, scenario=name)
    return draft


@dataclass
class _Aside(Supplement):
    """A log that is no result. Beside results it is passed over, and alone it is kept invalid."""

    source: Source
    kind: str
    found: list[Draft]

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        why = f"It is among a submission's {self.kind} logs, so it is not a result."
        if any(d.format == _FORMAT and "log" not in d.fields["options"] for d in drafts):
            self.source.notices.append(f"Passed over {self.source.name}: {why}")
            return
        for draft in self.found:
            draft.format, draft.sources = _FORMAT, [self.source]
            reason = f"{draft.fields.get('reason', '')} {why}".strip()
            draft.fields |= {"status": "invalid", "reason": reason}
            label(draft, log=self.kind)
        drafts += self.found


@dataclass
class _Round(Supplement):
    """A submission's own folders don't name its round: only the repository above them does."""

    source: Source
    found: list[Draft]

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        for draft in self.found if "round" in answers else []:
            label(draft, round=str(parse_answer("round", answers["round"])))


def detect(source: Source) -> bool:
    return (
        source.has(_HEADING)
        or source.has("result is", "scenario", "min duration satisfied")
        or source.has("errors encountered during test")
    )


def read(source: Source) -> Iterator[Draft | Supplement]:
    if not source.has("scenario") and not source.has(_HEADING):
        raise source.no_timings("LoadGen writes none in accuracy mode, or if the run is stopped.")
    place = place_of(source.path)
    drafts = []
    try:
        for summary in _summaries(source):
            drafts.append(_draft(summary, place))
            if not place.aside:
                yield drafts[-1]
    except TableError as error:
        # A scrap of a log in a README must not stop its submission's import.
        raise NotOursError(error) if place.aside else error from None
    if place.aside:
        yield _Aside(source, place.aside, drafts)
    if not place.options.get("round"):
        yield _Round(source, drafts)
