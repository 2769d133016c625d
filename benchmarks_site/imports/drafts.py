"""Makes a checked result document of a draft and a person's answers.

Makes one result of a run that a tool wrote to several files.
"""

import math
import re
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

import msgspec

from benchmarks_site.imports.answers import QUESTIONS, lacking, parse_answer, stated
from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement, tidy
from benchmarks_site.imports.tables.text import TableError
from benchmarks_site.results.documents import (
    CheckedDocument,
    DocumentError,
    decode_document,
    unpack,
)
from benchmarks_site.results.evaluation import NewResult, evaluate
from benchmarks_site.results.models import Result
from runners.protocol import result as protocol

_NO_FIGURE = "there is no figure: give latency_mean_ms, a percentile or throughput_per_s"
UNOWNED = "Imported files"
_DEFAULTS: dict[str, Any] = {
    "schema_version": protocol.SCHEMA_VERSION,
    "precision": "unknown",
    "batch": 1,
}
_IN_EVERY_EXPORT = {"id", "timing_scope", "measured_at"}
_ID_NAMESPACE = uuid.UUID("6f1d3c0e-5b0a-4c57-9a55-0d2f6a1c7e42")


class UnansweredError(TableError):
    def __init__(self, place: str, names: Sequence[str]) -> None:
        super().__init__(f"{place}: the file does not name the {' or the '.join(names)}")
        self.names = names


@dataclass(frozen=True, slots=True)
class Imported:
    """A result read from files, and what they say around it."""

    # Not the document itself, which takes several times the memory.
    result: NewResult
    place: str
    owner_name: str | None
    is_retracted: bool = False
    # The names of the files that it rests on.
    files: tuple[str, ...] = ()
    # Whether it is a row of a site's own export.
    is_exported: bool = False
    # Whether it is a row in our own columns, and whether that row brought an id.
    is_own_table: bool = False
    states_id: bool = False

    @property
    def origin(self) -> Result.Origin:
        return Result.Origin(self.result.origin)

    @property
    def decoded(self) -> CheckedDocument:
        """Unpacked afresh each time. `result` has its id and names at once."""
        return decode_document(unpack(self.result.document, self.result.samples))


def stable_id(text: str) -> str:
    return str(uuid.uuid5(_ID_NAMESPACE, text))


def _filled(draft: Draft, answers: Answers, notes: list[str]) -> dict[str, Any]:
    fields = dict(draft.fields)
    for name, question in QUESTIONS.items() if answers or draft.hints else ():
        text = answers.get(name) or draft.hints.get(name)
        if not text or not question.path or stated(draft, name):
            continue
        try:
            value = parse_answer(name, text)
        except ValueError as error:
            raise TableError(f"{draft.place}: {name}: {error}") from None
        key, *inner = question.path
        fields[key] = {**fields.get(key, {}), inner[0]: value} if inner else value
        if draft.format != "csv":
            how = "given at import" if answers.get(name) else "inferred"
            notes.append(f"{question.label}: {how}, as the file does not state it.")
    return fields


def _lacks_figures(fields: dict[str, Any]) -> bool:
    figures = map(fields.get, ("runs", *protocol.LATENCY_FIELDS, "throughput_per_s"))
    return fields.get("status", "ok") == "ok" and all(figure is None for figure in figures)


def complete(draft: Draft, answers: Answers | None = None) -> Imported:
    answers = answers or {}
    if names := lacking(draft, answers):
        raise UnansweredError(draft.place, names)
    notes = list(draft.notes)
    fields = _filled(draft, answers, notes)
    if "batch" not in fields:
        notes.append("No batch was stated, so 1 is assumed.")
    fields = _DEFAULTS | fields
    fields["runtime"] = {"name": "unknown"} | fields.get("runtime", {})
    if draft.calls_per_s is not None:
        fields.setdefault("throughput_per_s", tidy(draft.calls_per_s * fields["batch"]))
    try:
        if "id" not in fields:
            # From what the files say, not their names, so that importing again adds nothing.
            said = [{**fields, "profile": None}, draft.origin, draft.owner_name or UNOWNED]
            fields["id"] = stable_id(msgspec.json.encode(said, order="sorted").decode())
        for name, texts in (("notes", notes), ("warnings", draft.warnings)):
            if texts:
                fields[name] = list(dict.fromkeys([*fields.get(name, []), *texts]))
        result = evaluate(decode_document(fields), draft.origin)
    except (DocumentError, UnicodeError) as error:
        # The document's own message also offers raw samples, which a table can't hold.
        problem = _NO_FIGURE if _lacks_figures(fields) else error
        raise TableError(f"{draft.place}: {problem}") from None
    files = tuple(dict.fromkeys(source.file for source in draft.sources))
    return Imported(
        result,
        draft.place,
        draft.owner_name,
        draft.is_retracted,
        files,
        is_exported=draft.format == "csv" and draft.fields.keys() >= _IN_EVERY_EXPORT,
        is_own_table=draft.format == "csv",
        states_id="id" in draft.fields,
    )


# A log prints two decimals of the figure that its report holds in full.
_ROUNDING_MS = 0.0051


def _tool(draft: Draft) -> str:
    return draft.format.partition("-")[0]


def _mean_ms(draft: Draft) -> float | None:
    runs = draft.fields.get("runs") or []
    samples_ms = [sample_ms for run in runs for sample_ms in run["samples_ms"]]
    stated_ms = draft.fields.get("latency_mean_ms") or draft.fields.get("latency_p50_ms")
    return fmean(samples_ms) if samples_ms else stated_ms


def _fill(fields: dict[str, Any], others: dict[str, Any]) -> None:
    for name, value in others.items():
        if isinstance(value, dict) and isinstance(fields.get(name), dict):
            _fill(fields[name], value)
        elif fields.get(name) in (None, "", [], "unknown"):
            fields[name] = value


def _absorb(draft: Draft, other: Draft) -> None:
    _fill(draft.fields, other.fields)
    draft.hints = other.hints | draft.hints
    draft.calls_per_s = draft.calls_per_s or other.calls_per_s
    draft.notes += other.notes
    draft.warnings += other.warnings
    draft.sources += other.sources


def _agree(first: Draft, second: Draft) -> bool:
    means_ms = _mean_ms(first), _mean_ms(second)
    if first.format == second.format or not means_ms[0] or not means_ms[1]:
        return False
    stated = [
        (draft.fields.get("batch"), draft.fields.get("model", {}).get("name"))
        for draft in (first, second)
    ]
    if any(ours and theirs and ours != theirs for ours, theirs in zip(*stated, strict=True)):
        return False
    rates = [draft.fields.get("throughput_per_s") for draft in (first, second)]
    if rates[0] and rates[1] and not math.isclose(rates[0], rates[1], rel_tol=1e-3, abs_tol=0.01):
        return False
    return math.isclose(means_ms[0], means_ms[1], rel_tol=1e-4, abs_tol=_ROUNDING_MS)


def join_twins(drafts: list[Draft], order: list[str]) -> list[Draft]:
    """Two kinds of a tool's file, in one folder, with the same latency, are of the same run.

    Where they differ, the format that is earlier in `order` wins.
    """
    groups = defaultdict(list)
    for draft in drafts:
        if "-" in draft.format and draft.origin != "published":
            groups[_tool(draft), draft.sources[0].path.parent].append(draft)
    absorbed: set[int] = set()
    for group in groups.values():
        if len({draft.format for draft in group}) == 1:
            continue
        group.sort(key=lambda draft: order.index(draft.format))
        joined: set[tuple[int, str]] = set()
        for first, second in combinations(group, 2):
            is_free = not absorbed & {id(first), id(second)}
            if is_free and (id(first), second.format) not in joined and _agree(first, second):
                _absorb(first, second)
                absorbed.add(id(second))
                joined.add((id(first), second.format))
    return [draft for draft in drafts if id(draft) not in absorbed]


def _words(source: Source) -> set[str]:
    return set(re.findall(r"[^\W_]+", source.path.stem.lower()))


def beside(source: Source, drafts: list[Draft]) -> list[Draft]:
    """The runs in the same folder. Of several, those whose file shares most words of its name."""
    folder, words = source.path.parent, _words(source)
    near = [draft for draft in drafts if draft.sources[0].path.parent == folder]
    shared = [max(len(words & _words(other)) for other in draft.sources) for draft in near]
    most = max(shared, default=0)
    return [draft for draft, count in zip(near, shared, strict=True) if count == most]


def stand_alone(draft: Draft) -> Draft:
    """Gives a profile that came with no timed run the only latency that it has."""
    fields = draft.fields
    total_ms = fields.get("profile", {}).get("call_ms")
    total_ms = total_ms or tidy(sum(layer.get("time_ms") or 0 for layer in fields["layers"]))
    fields |= {"latency_mean_ms": total_ms, "timing_scope": "device"}
    # So that it never replaces the point of a run that was timed without the profiler.
    fields["options"] = fields.get("options", {}) | {"profiled": True}
    draft.warnings.append(
        "The latency is the profile's total. A profiler adds time of its own and leaves out "
        "what happens between layers, so a plain run may differ."
    )
    return draft


@dataclass
class LayerTable(Supplement):
    """A file of layers. It joins its tool's run, or else becomes a result of its own."""

    source: Source
    tool: str
    # With `layers`, `profile`, `runtime` and whatever else the file says, but no latency.
    draft: Draft

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        self.draft.sources = [self.source]
        ours = [d for d in drafts if _tool(d) == self.tool and "-" in d.format]
        runs = beside(self.source, ours)
        is_taken = any(self.source.format == s.format for run in runs for s in run.sources)
        if len(runs) == 1 and not is_taken:
            # The file has more digits, and whole names, where a log has the same table.
            runs[0].fields |= {name: self.draft.fields[name] for name in ("layers", "profile")}
            _absorb(runs[0], self.draft)
            return
        if runs:
            why = (
                f"could belong to {len(runs)} runs" if runs[1:] else "are the second for their run"
            )
            self.source.notices.append(
                f"{self.source.name}: these layers {why}, so they are a result of their own. "
                "To join them to a run, import them with that run alone."
            )
        self.draft.format = self.tool
        drafts.append(stand_alone(self.draft))
