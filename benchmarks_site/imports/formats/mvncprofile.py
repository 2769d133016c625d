"""The table that NCSDK's mvNCProfile prints, and its compiler's refusals of a model too big."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from benchmarks_site.estimates.fit import SIZE_ERROR
from benchmarks_site.estimates.targets import NCS
from benchmarks_site.imports.formats.base import Draft, Source, model_hint

TITLE = "mvNCProfile output"


def _figures(*decimals: str, gap: str = "*") -> str:
    numbers = (rf"\d{{1,12}}[.,]\d{{{count}}}" for count in decimals)
    # A layer that took no time has no bandwidth.
    return rf"\s{gap}+".join(f"({number}|inf|nan)" for number in numbers)


# MFLOPs, bandwidth and time. Each layout's decimals part columns that have run together, and show
# that the last figure is whole.
_ROWS = [
    re.compile(pattern, re.I)
    for pattern in (
        _figures("1,9", "1,9", "1,9", gap="+") + r"(?=\s)",
        _figures("1", "1", "3") + r"(?!\S)",
        _figures("3", "2", "2") + r"(?!\S)",
    )
]
# The text is scanned as one stream, because a forum may have put it all on one line.
_MARK = re.compile(
    r"(?<!\S)(?P<figure>\d{1,12}[.,]\d)"
    r"|(?P<title>per\s++layer\s++profile|mflops)"
    r"|total\s++inference\s++time:?\s*+(?P<total>\d{1,12}[.,](?:\d{1,9}(?=\s)|\d\d\Z))"
    r"|mvnc(?:profile|compile|check)(?:\.py)?[ \t\xa0]++"
    r"(?:v(?P<version>\d\d\.\d\d)"
    r"|(?=(?P<command>(?:-|\S{1,300}\.(?:prototxt|meta|pb)\b)[^\r\n]{0,300})))"
    rf"|(?P<refusal>{SIZE_ERROR.pattern})",
    re.I,
)
_TOTAL = re.compile(r"total\s++inference\s++time\s++\d", re.I)
# It also matches units that we don't know, so that they are refused and not taken for ms.
_UNIT = re.compile(r"[^=]{0,200}?\(([^\s()/]{0,3}s)\)", re.I)
_MODEL_FILE = re.compile(r"(?<!\S)\S+\.(?:prototxt|meta|pb)\b", re.I)
_SHAVES = re.compile(r"(?<!\S)-s[\s=]*(\d\d?)\b")
_OTHER_ERROR = re.compile(r"\[Error \d{1,3}\][^\r\n]{0,200}", re.I)
_MAX_NAME_CHARS = 1000


@dataclass
class _Run:
    line: int
    command: str = ""
    version: str | None = None
    unit: str = "ms"
    layers: list[dict[str, Any]] = field(default_factory=list)
    next_index: int = 0
    has_gaps: bool = False
    total_ms: float | None = None
    refusal: str = ""

    @property
    def is_over(self) -> bool:
        return self.total_ms is not None or bool(self.refusal)


def detect(source: Source) -> bool:
    return (
        source.has("mflops", "bandwidth", "mb/s")
        or any(source.has(f"mvnc{tool} ") for tool in ("profile", "compile", "check"))
        or (source.has("total inference time ") and bool(_TOTAL.search(source.text)))
        or source.has("scratch memory", "lower than required")
        or source.has("not enough resources on myriad")
    )


def _add_row(source: Source, run: _Run, before: str, row: re.Match[str], line: int) -> None:
    """`before` ends with the row's index and name. A timestamp or a rule may come first."""
    words, expected = re.split(r"[\r\n]", before)[-1].split(), str(run.next_index)
    # A name may hold spaces, so the index is known by its value. Failing that, rows are missing.
    places = [at for at, word in enumerate(words[:-1]) if word == expected]
    if not places and (len(words) < 2 or not re.fullmatch(r"[0-9]{1,6}", words[-2])):
        return
    index, *name = words[places[-1] if places else -2 :]
    run.has_gaps |= not places
    run.next_index = int(index) + 1
    mflops, bandwidth = (
        None if text.isalpha() else source.number(text, line) for text in row.groups()[:2]
    )
    time_ms = source.time_ms(row[3], run.unit, line, "time")
    run.layers.append(
        {"name": " ".join(name), "time_ms": time_ms, "mflops": mflops, "bandwidth_mb_s": bandwidth}
    )


def _runs(source: Source) -> Iterator[_Run]:
    text, run = source.text, _Run(1)
    line, counted, row_end = 1, 0, 0
    for mark in _MARK.finditer(text):
        line, counted = line + text.count("\n", counted, mark.start()), mark.start()
        if mark["figure"]:
            rows = (pattern.match(text, mark.start()) for pattern in _ROWS)
            if (
                mark.start() >= row_end
                and not run.is_over
                and (row := next(filter(None, rows), None))
            ):
                before = text[max(row_end, mark.start() - _MAX_NAME_CHARS) : mark.start()]
                _add_row(source, run, before, row, line)
                row_end = row.end()
            continue
        if run.is_over or (run.layers and not mark["total"]):
            yield run
            run = _Run(line)
        if mark["total"]:
            run.total_ms = source.time_ms(mark["total"], run.unit, line, "time")
        elif mark["refusal"]:
            run.refusal = " ".join(mark["refusal"].split())
        elif mark["title"]:
            unit = _UNIT.match(text, mark.end())
            run.unit = unit[1] if unit else run.unit
        run.version, run.command = mark["version"] or run.version, mark["command"] or run.command
    yield run


def _add_table(source: Source, run: _Run, draft: Draft) -> None:
    fields, count = draft.fields, len(run.layers)
    sum_ms = sum(layer["time_ms"] for layer in run.layers)
    if run.layers:
        fields |= {"layers": run.layers, "profile": {"clock": "device", "call_ms": run.total_ms}}
    if run.total_ms is None:
        fields["status"] = "invalid"
        fields["reason"] = (
            f"The table was cut short. Its {count} layers take {sum_ms:g} ms, but the whole "
            "model's latency is unknown."
        )
        source.notices.append(f"{draft.place}: {fields['reason']} It stays off the chart.")
        return
    fields["latency_mean_ms"] = run.total_ms
    draft.notes.append("The latency is the sum of one call's layers, without USB transfers.")
    rounding_ms = 0.005 * (count + 1) + 1e-6
    if sum_ms > run.total_ms + rounding_ms:
        problem = f"the layers add up to {sum_ms:g} ms, more than their total of {run.total_ms:g}"
        raise source.error(problem, run.line)
    if run.layers and (run.has_gaps or sum_ms < run.total_ms - rounding_ms):
        draft.warnings.append(
            f"Rows are missing from the table: its {count} layers take {sum_ms:g} ms of the "
            f"{run.total_ms:g} ms in all."
        )


def _draft(source: Source, run: _Run) -> Draft:
    path, shaves = _MODEL_FILE.search(run.command), _SHAVES.search(run.command)
    fields: dict[str, Any] = {
        "runtime": {"name": "ncsdk"} | ({"version": run.version} if run.version else {}),
        "precision": "fp16",
        "batch": 1,
        "timing_scope": "device",
        "timed_by": "runtime",
        "options": {"shaves": int(shaves[1])} if shaves else {},
    }
    # NCSDK drives only the first stick's chip.
    hints = {"hardware": NCS} | model_hint(path[0] if path else "")
    draft = Draft(source.place(run.line), fields, hints)
    if run.refusal:
        fields |= {"status": "failed", "reason": run.refusal}
    else:
        _add_table(source, run, draft)
    return draft


def read(source: Source) -> Iterator[Draft]:
    runs = (run for run in _runs(source) if run.layers or run.is_over)
    if (first := next(runs, None)) is None:
        error = _OTHER_ERROR.search(source.text)
        raise source.no_timings(
            f"The tool failed: {error[0]}" if error else "It has no rows of a per-layer profile"
        )
    return (_draft(source, run) for run in chain([first], runs))
