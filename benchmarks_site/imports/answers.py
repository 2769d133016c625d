"""What a person can say that the files don't.

What a person says about their files: the format, and answers. Checked before any is read.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import msgspec

from benchmarks_site.imports.formats.base import Answers, Draft
from benchmarks_site.imports.tables.cells import parse_moment
from runners.protocol import result


@dataclass(frozen=True)
class Question:
    label: str
    # Where the answer goes in a result document. With none, it is for a supplement.
    path: tuple[str, ...] = ()
    help: str = ""
    is_required: bool = False
    choices: tuple[str, ...] = ()


QUESTIONS = {
    "model": Question("Model", ("model", "name"), is_required=True),
    "hardware": Question("Hardware", ("hardware", "name"), is_required=True),
    "batch": Question("Batch", ("batch",), "1 is assumed, and labelled so."),
    "precision": Question("Precision", ("precision",), choices=get_args(result.Precision)),
    "shape": Question("Input shape", ("model", "shape"), "Without the batch, such as 3x224x224."),
    "variant": Question("Variant", ("model", "variant"), "Such as v1.5."),
    "units": Question("Units", ("hardware", "units"), "How many of the hardware ran it."),
    "runtime": Question("Runtime", ("runtime", "name")),
    "runtime_version": Question("Runtime's version", ("runtime", "version")),
    "date": Question("Date", ("measured_at",), "When it ran, such as 2026-03-31."),
    "weights": Question("Weights", help="Which tag of timm's accuracy table, such as tv_in1k."),
    "round": Question("MLPerf® round", help="For LoadGen logs whose folders don't say: v5.1."),
}


def parse_answer(name: str, text: str) -> str | int:
    """As a document has it. Raises ValueError."""
    text = " ".join(text.split())
    result.check_name("It", text)
    if name in ("batch", "units"):
        if not (text.isdecimal() and 1 <= int(text) <= result.MAX_COUNT):
            raise ValueError(f"{text!r} is not a whole number from 1 to {result.MAX_COUNT}")
        return int(text)
    if name == "round":
        if not re.fullmatch(r"[vV]?[0-9]{1,2}\.[0-9]", text):
            raise ValueError(f"{text!r} is not like v5.1")
        return f"v{text.lstrip('vV')}"
    if name == "date":
        return parse_moment(text).isoformat()
    if name == "shape":
        text = re.sub(r"(?<=\d)\s*[xX×]\s*(?=\d)", "x", text)
        result.Model("any", shape=text)
    if choices := QUESTIONS[name].choices:
        if text.lower() not in choices:
            raise ValueError(f"{text!r} is not one of: {', '.join(choices)}")
        return text.lower()
    return text


def stated(draft: Draft, name: str) -> Any:
    """What the file itself says, or None."""
    value: Any = draft.fields
    for key in QUESTIONS[name].path:
        value = (value or {}).get(key)
    return None if value == "unknown" and not QUESTIONS[name].is_required else value or None


def unstated(draft: Draft) -> list[str]:
    return [name for name, asked in QUESTIONS.items() if asked.path and not stated(draft, name)]


def lacking(draft: Draft, answers: Answers) -> list[str]:
    """What has to be answered before it can be imported."""
    return [
        name
        for name in ("model", "hardware")
        if not (stated(draft, name) or answers.get(name) or draft.hints.get(name))
    ]


class Asked(msgspec.Struct, frozen=True):
    # None has it detected.
    format: str | None = None
    answers: dict[str, str] = {}
    # For single files, by name. These win over those for all.
    by_file: dict[str, dict[str, str]] = {}
    # Whether the model names that are new to the site are published.
    public: bool = False


class AnswerError(ValueError):
    """An answer is not valid. The message starts with the name of its question."""

    def __init__(self, question: str, problem: str) -> None:
        super().__init__(f"{question}: {problem}")
        self.question, self.problem = question, problem


def check_answers(given: Mapping[str, str | None]) -> dict[str, str]:
    """Returns the answers that are not blank, or raises AnswerError for a bad one."""
    answers = {name: text.strip() for name, text in given.items() if text and text.strip()}
    for name, text in answers.items():
        if name not in QUESTIONS:
            raise AnswerError(name[:100], f"no such answer. There are: {', '.join(QUESTIONS)}")
        try:
            parse_answer(name, text)
        except ValueError as error:
            raise AnswerError(name, str(error)) from None
    return answers
