"""Asks for what the files don't say: for all of them, and for single ones."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from django import forms
from django.http import QueryDict
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from benchmarks_site.imports.answers import QUESTIONS, Asked, parse_answer
from benchmarks_site.imports.preview import lacks
from benchmarks_site.imports.report import ReadFile

# With all of their questions, these stay within Django's limit on a form's fields.
MAX_FILES_ASKED = 50
_SUGGESTED = ("hardware", "runtime")
# Questions that no result has a field for, by the format that they are put to.
_FOR_FORMAT = {"weights": "timm-accuracy", "round": "mlperf-summary"}


class ModelNameInput(forms.TextInput):
    """A text box that suggests the site's models as one types, and also takes a new name."""

    def render(self, *args: Any, **kwargs: Any) -> SafeString:
        return format_html(
            '<model-picker data-url="{}" data-allows-new>{}</model-picker>',
            reverse("model-list"),
            super().render(*args, **kwargs),
        )


def _check(name: str, text: str) -> None:
    try:
        parse_answer(name, text)
    except ValueError as error:
        raise forms.ValidationError(f"{str(error).rstrip('.')}.") from None


def _field(name: str, initial: str | None, help_text: str) -> forms.CharField:
    question = QUESTIONS[name]
    widget: forms.Widget = forms.TextInput(
        {"autocomplete": "off", "list": f"{name}-names" if name in _SUGGESTED else False}
    )
    if name == "model":
        widget = ModelNameInput({"autocomplete": "off"})
    if question.choices:
        widget = forms.Select(choices=[(text, text) for text in ("", *question.choices)])
    return forms.CharField(
        label=question.label,
        required=False,
        initial=initial,
        help_text=help_text,
        widget=widget,
        validators=[partial(_check, name)],
    )


@dataclass
class FileFields:
    name: str
    fields: list[forms.BoundField]
    is_open: bool
    lacks: list[str]


class AnswersForm(forms.Form):
    """A hint is filled in. Left as it is, it stays an inference, and the result says so."""

    def __init__(self, data: QueryDict | None, files: list[ReadFile], asked: Asked) -> None:
        super().__init__(data)
        self._asked = asked
        asking = [file for file in files if file.unstated]
        self._singles = asking[:MAX_FILES_ASKED] if len(asking) > 1 else []
        self.has_more_files = len(asking) > MAX_FILES_ASKED
        self.needed = {name for file in asking for name in file.needs}
        self._shared_hints: dict[str, str] = {}
        formats = {file.format for file in files}
        for name, question in QUESTIONS.items():
            hints = {file.hints.get(name) for file in asking if name in file.unstated}
            if not (hints or name in asked.answers or _FOR_FORMAT.get(name) in formats):
                continue
            whys = (file.why_asked.get(name) for file in asking)
            help_text = next(filter(None, whys), question.help)
            if len(hints) == 1 and (hint := hints.pop()):
                self._shared_hints[name] = hint
                help_text = help_text if name in asked.answers else "Inferred, so please check it."
            initial = asked.answers.get(name) or self._shared_hints.get(name)
            self.fields[name] = _field(name, initial, help_text)
        for number, file in enumerate(self._singles):
            for name in file.unstated:
                is_settled = name in asked.answers or name in self._shared_hints
                initial = asked.by_file.get(file.name, {}).get(name)
                initial = initial or (None if is_settled else file.hints.get(name))
                self.fields[f"{number}-{name}"] = _field(name, initial, "")

    @property
    def main_fields(self) -> list[forms.BoundField]:
        return [self[n] for n, asked in QUESTIONS.items() if n in self.fields and asked.is_required]

    @property
    def other_fields(self) -> list[forms.BoundField]:
        main = {field.name for field in self.main_fields}
        return [self[name] for name in QUESTIONS if name in self.fields and name not in main]

    @property
    def file_fields(self) -> list[FileFields]:
        groups = []
        for number, file in enumerate(self._singles):
            fields = [self[f"{number}-{name}"] for name in QUESTIONS if name in file.unstated]
            is_open = file.name in self._asked.by_file or any(field.errors for field in fields)
            groups.append(FileFields(file.name, fields, is_open, lacks(file, self._asked)))
        return groups

    def answered(self) -> Asked:
        """Call once the form is valid."""
        given = self.cleaned_data
        answers = {
            name: given[name]
            for name in QUESTIONS
            if given.get(name) and given[name] != self._shared_hints.get(name)
        }
        by_file = {}
        for number, file in enumerate(self._singles):
            own = {name: given[f"{number}-{name}"] for name in file.unstated}
            otherwise = file.hints | answers
            if own := {name: t for name, t in own.items() if t and t != otherwise.get(name)}:
                by_file[file.name] = own
        return Asked(self._asked.format, answers, by_file)
