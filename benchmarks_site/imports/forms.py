"""Builds the preview's form, which asks for what the files don't state, for all or for each."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from django import forms
from django.http import QueryDict
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from benchmarks_site.imports.answers import QUESTIONS, ImportOptions, parse_answer
from benchmarks_site.imports.preview import missing_answers_for_file
from benchmarks_site.imports.report import ReadFile

# This many files, with all of their questions, stay within Django's limit on a form's fields.
_MAX_FILES_LISTED = 50
_HAS_SUGGESTIONS = ("hardware", "runtime")
# These questions have no field in a result. Each is asked only if a file has this format.
_FORMAT_BY_QUESTION = {"weights": "timm-accuracy", "round": "mlperf-summary"}


class _ModelNameInput(forms.TextInput):
    """A text box that suggests the site's models as one types, and also takes a new name."""

    def render(self, *args: Any, **kwargs: Any) -> SafeString:
        return format_html(
            '<model-picker data-url="{}" data-allows-new>{}</model-picker>',
            reverse("model-list"),
            super().render(*args, **kwargs),
        )


def _validate_answer(name: str, text: str) -> None:
    try:
        parse_answer(name, text)
    except ValueError as error:
        raise forms.ValidationError(f"{str(error).rstrip('.')}.") from None


def _answer_field(name: str, initial: str | None, help_text: str) -> forms.CharField:
    question = QUESTIONS[name]
    widget: forms.Widget = forms.TextInput(
        {"autocomplete": "off", "list": f"{name}-names" if name in _HAS_SUGGESTIONS else False}
    )
    if name == "model":
        widget = _ModelNameInput({"autocomplete": "off"})
    if question.choices:
        widget = forms.Select(choices=[(text, text) for text in ("", *question.choices)])
    return forms.CharField(
        label=question.label,
        required=False,
        initial=initial,
        help_text=help_text,
        widget=widget,
        validators=[partial(_validate_answer, name)],
    )


@dataclass
class _FileFields:
    """The form fields for one file, and the names of the answers that it still needs."""

    name: str
    fields: list[forms.BoundField]
    is_open: bool
    missing: list[str]


class AnswersForm(forms.Form):
    """Asks the open questions, with any inferred values filled in.

    An inferred value that the user leaves as it is does not count as an answer, and the result
    says that it was inferred.
    """

    def __init__(
        self, data: QueryDict | None, files: list[ReadFile], options: ImportOptions
    ) -> None:
        super().__init__(data)
        self._options = options
        open_files = [file for file in files if file.unstated]
        self._listed_files = open_files[:_MAX_FILES_LISTED] if len(open_files) > 1 else []
        self.has_more_files = len(open_files) > _MAX_FILES_LISTED
        self.needed = {name for file in open_files for name in file.needs}
        self._shared_hints: dict[str, str] = {}
        formats = {file.format for file in files}
        for name, question in QUESTIONS.items():
            hints = {file.hints.get(name) for file in open_files if name in file.unstated}
            if not (hints or name in options.answers or _FORMAT_BY_QUESTION.get(name) in formats):
                continue
            reasons = (file.why_asked.get(name) for file in open_files)
            help_text = next(filter(None, reasons), question.help)
            if len(hints) == 1 and (hint := hints.pop()):
                self._shared_hints[name] = hint
                help_text = (
                    help_text if name in options.answers else "Inferred, so please check it."
                )
            initial = options.answers.get(name) or self._shared_hints.get(name)
            self.fields[name] = _answer_field(name, initial, help_text)
        for number, file in enumerate(self._listed_files):
            for name in file.unstated:
                is_settled = name in options.answers or name in self._shared_hints
                initial = options.by_file.get(file.name, {}).get(name)
                initial = initial or (None if is_settled else file.hints.get(name))
                self.fields[f"{number}-{name}"] = _answer_field(name, initial, "")

    @property
    def main_fields(self) -> list[forms.BoundField]:
        return [
            self[name]
            for name, question in QUESTIONS.items()
            if name in self.fields and question.is_required
        ]

    @property
    def other_fields(self) -> list[forms.BoundField]:
        main = {field.name for field in self.main_fields}
        return [self[name] for name in QUESTIONS if name in self.fields and name not in main]

    @property
    def file_fields(self) -> list[_FileFields]:
        groups = []
        for number, file in enumerate(self._listed_files):
            fields = [self[f"{number}-{name}"] for name in QUESTIONS if name in file.unstated]
            is_open = file.name in self._options.by_file or any(field.errors for field in fields)
            groups.append(
                _FileFields(
                    file.name, fields, is_open, missing_answers_for_file(file, self._options)
                )
            )
        return groups

    def to_options(self) -> ImportOptions:
        """Returns the user's answers as import options. The form must be valid."""
        data = self.cleaned_data
        answers = {
            name: data[name]
            for name in QUESTIONS
            if data.get(name) and data[name] != self._shared_hints.get(name)
        }
        by_file = {}
        for number, file in enumerate(self._listed_files):
            entered = {name: data[f"{number}-{name}"] for name in file.unstated}
            defaults = file.hints | answers
            changed = {
                name: text for name, text in entered.items() if text and text != defaults.get(name)
            }
            if changed:
                by_file[file.name] = changed
        return ImportOptions(self._options.format, answers, by_file)
