"""Makes a checked result document of a draft and a person's answers.

Makes one result of a run that a tool wrote to several files.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from benchmarks_site.imports.answers import QUESTIONS, lacking, parse_answer, stated
from benchmarks_site.imports.formats.base import Answers, Draft, tidy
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
