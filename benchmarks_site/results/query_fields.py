"""Query fields that the chart and the result list share. An unknown value is an error.

What a role may not see is unknown to it. Where no role is given, it is a visitor's.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from itertools import islice
from typing import Any

from django import forms
from django.core.validators import ProhibitNullCharactersValidator

from benchmarks_site.catalog.lookup import find
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.catalog.names import KNOWN_RUNTIMES, runtime_name
from benchmarks_site.fleet.roles import Role
from benchmarks_site.results.mlperf import SCENARIOS, scenario_named
from benchmarks_site.results.visibility import (
    may_see_hardware,
    visible_hardware,
    visible_models,
    visible_series,
)
from runners.protocol.result import MAX_COUNT

Parser = Callable[[str], Any]
MAX_VALUES = 200


class OneValue(forms.CharField):
    def __init__(self, parse: Parser, help_text: str) -> None:
        super().__init__(required=False, help_text=help_text)
        self.parse = parse

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        return self.parse(text) if text else None


class ManyValues(forms.Field):
    """Takes the parameter repeated, or its values joined by commas."""

    widget = forms.SelectMultiple

    def __init__(self, parse: Parser, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "required": False})
        self.parse = parse

    def to_python(self, value: Iterable[str] | None) -> list[Any]:
        parsed = []
        for text in filter(None, map(str.strip, value or [])):
            ProhibitNullCharactersValidator()(text)
            try:
                # Whole first, because a name can hold a comma.
                parsed.append(self.parse(text))
            except forms.ValidationError:
                if "," not in text:
                    raise
                parts = filter(None, map(str.strip, text.split(",")))
                parsed += map(self.parse, islice(parts, MAX_VALUES + 1))
            if len(parsed) > MAX_VALUES:
                raise forms.ValidationError(f"It takes at most {MAX_VALUES} values.")
        return parsed


def _unknown(text: str, known: Iterable[str]) -> forms.ValidationError:
    nearest = get_close_matches(text[:200], list(known), n=1, cutoff=0.7)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return forms.ValidationError(f"{text[:200]!r} is not known to this site.{hint}")


def parse_model(text: str, role: Role = Role.VISITOR) -> Model:
    model = find(Model, text)
    if model is None or (model.is_private and not role.sees_private):
        raise _unknown(text, visible_models(role).values_list("name", flat=True))
    return model


def parse_mlperf_scenario(text: str) -> str:
    if name := scenario_named(text):
        return name
    raise forms.ValidationError(f"{text[:200]!r} is not one of: {', '.join(SCENARIOS)}.")


def parse_hardware(text: str, role: Role = Role.VISITOR) -> Hardware:
    hardware = find(Hardware, text)
    if hardware is None or not may_see_hardware(role, hardware):
        raise _unknown(text, visible_hardware(role).values_list("name", flat=True))
    return hardware


def parse_hardware_name(text: str, role: Role = Role.VISITOR) -> str:
    return parse_hardware(text, role).name


def _stored(column: str, text: str, role: Role) -> str:
    series = visible_series(role)
    if not series.filter(**{column: text}).exists():
        raise _unknown(text, series.values_list(column, flat=True).distinct())
    return text


def parse_runtime(text: str, role: Role = Role.VISITOR) -> str:
    name = runtime_name(text)
    return name if name in KNOWN_RUNTIMES else _stored("runtime", name, role)


def parse_variant(text: str, role: Role = Role.VISITOR) -> str:
    return _stored("variant", text, role)


def read_as(role: Role, form: forms.BaseForm) -> None:
    """Lets this one form's fields know all that the role may see."""
    for field in form.fields.values():
        if isinstance(field, OneValue | ManyValues) and field.parse in _DEPEND_ON_ROLE:
            parse: Callable[..., Any] = field.parse
            field.parse = partial(parse, role=role)


_DEPEND_ON_ROLE = (parse_model, parse_hardware, parse_hardware_name, parse_runtime, parse_variant)


def parse_batch(text: str) -> int:
    if not (text.isdecimal() and len(text) < 20 and 1 <= int(text) <= MAX_COUNT):
        raise forms.ValidationError(f"{text[:200]!r} is not a whole number from 1 to {MAX_COUNT}.")
    return int(text)


@dataclass(frozen=True)
class Choices:
    """A parser whose values the API's schema can list."""

    allowed: tuple[str, ...]

    def __call__(self, text: str) -> str:
        if text.lower() not in self.allowed:
            raise forms.ValidationError(f"{text[:200]!r} is not one of: {', '.join(self.allowed)}.")
        return text.lower()


def one_of(choices: Iterable[str]) -> Parser:
    return Choices(tuple(choices))


def describe_errors(errors: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}: {problem}" for name, problems in errors.items() for problem in problems
    )
