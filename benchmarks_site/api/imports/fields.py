"""What may be said with the files, in the query or in the form: its description, and its check."""

from typing import Any

import msgspec
from django.http import QueryDict
from drf_spectacular.utils import OpenApiParameter
from rest_framework.exceptions import ParseError

from benchmarks_site.api.base import parse_boolean
from benchmarks_site.imports.asking import FORMAT_NAMES, Asked, check_answers, parse_format
from benchmarks_site.imports.receiving import PASTED
from benchmarks_site.results.importers.answers import QUESTIONS, Question


def _string(description: str) -> dict[str, Any]:
    return {"type": "string", "description": description}


def _describe(question: Question) -> str:
    choices = f"One of: {', '.join(question.choices)}." if question.choices else ""
    return f"{question.label}, where the files don't state it. {question.help}{choices}".strip()


_FIELDS = {
    **{name: _string(_describe(question)) for name, question in QUESTIONS.items()},
    "file_answers": _string('Answers for single files, as JSON: `{"a.log": {"batch": "8"}}`.'),
    "format": _string(
        f"Detected by default. One of {', '.join(FORMAT_NAMES)}, or a tool's own name, "
        "such as benchmark_app."
    ),
    "dry_run": {"type": "boolean", "description": "Gives the preview, and stores nothing."},
    "public": {
        "type": "boolean",
        "description": "Publishes the model names that are new to the site, which are otherwise "
        "private.",
    },
    "name": _string(f"What to call a file that is sent as the body. The default is {PASTED}."),
}
PARAMETERS = [
    OpenApiParameter(name, {"type": about["type"]}, description=about["description"])
    for name, about in _FIELDS.items()
]
_BYTES = {"type": "string", "format": "binary"}
_FORM = {
    "file": {
        "type": "array",
        "items": _BYTES,
        "description": "A filename may have folders, which say which files belong together. "
        "A zip is a folder.",
    },
    "text": _string("A pasted log or table, of up to 2.5 MiB."),
    **_FIELDS,
}
BODIES = {
    "multipart/form-data": {"type": "object", "properties": _FORM},
    "text/plain": {"type": "string"},
    "application/octet-stream": _BYTES,
}


def merged(query: QueryDict, form: QueryDict) -> dict[str, str]:
    """A misspelt name is an error, or an answer would be lost without a word."""
    given: dict[str, str] = {}
    for part, known in ((query, _FIELDS), (form, _FORM)):
        for name, values in part.lists():
            if name not in known:
                raise ParseError(f"{name[:100]}: no such field. There are: {', '.join(known)}.")
            for value in values:
                if name == "file" and value:
                    raise ParseError("file: it has no filename. With curl, use -F file=@PATH.")
                if given.setdefault(name, str(value)) != value:
                    raise ParseError(f"{name}: it is given twice, with different values.")
    return given


def is_dry_run(given: dict[str, str]) -> bool:
    return given.get("dry_run") == "" or parse_boolean("dry_run", given.get("dry_run"))


def _by_file(text: str) -> dict[str, dict[str, str]]:
    sent = msgspec.json.decode(text or "{}", type=dict[str, dict[str, str | int]])
    return {
        name: check_answers({question: str(value) for question, value in answers.items()})
        for name, answers in sent.items()
    }


def asked_in(given: dict[str, str]) -> Asked:
    field = "format: "
    try:
        wanted = parse_format(given.get("format", ""))
        field = "file_answers: "
        by_file = _by_file(given.get("file_answers", ""))
        field = ""
        answers = check_answers({name: given.get(name) for name in QUESTIONS})
        return Asked(wanted, answers, by_file, parse_boolean("public", given.get("public")))
    except ValueError as error:
        raise ParseError(f"{field}{str(error).rstrip('.')}.") from None
