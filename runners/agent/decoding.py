"""Reads JSON into the classes of job_protocol.py, as msgspec does on the site."""

from __future__ import annotations

import dataclasses
import sys
from typing import Any, TypeVar

T = TypeVar("T")
_PLAIN = {"str": (str,), "int": (int,), "float": (int, float), "bool": (bool,)}


def decode(kind: type[T], fields: object) -> T:
    """Ignores unknown fields. Raises ValueError, naming the field that is wrong."""
    if not isinstance(fields, dict):
        raise ValueError(f"{kind.__name__} must be an object")
    names, values = vars(sys.modules[kind.__module__]), {}
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if field.name in fields:
            values[field.name] = _value(field.name, str(field.type), fields[field.name], names)
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{field.name} is missing")
    return kind(**values)


def _value(label: str, annotation: str, value: object, names: dict[str, Any]) -> Any:
    # Annotations are read as text, because Python 3.8 can't evaluate `list[str]` or `X | None`.
    wanted, is_optional, _ = annotation.partition(" | None")
    if value is None and is_optional:
        return None
    if wanted.startswith("list["):
        if isinstance(value, list):
            return [_value(label, wanted[len("list[") : -1], item, names) for item in value]
        is_right = False
    elif wanted.startswith("dict[str, "):
        kinds = _PLAIN[wanted[len("dict[str, ") : -1]]
        is_right = isinstance(value, dict) and all(type(v) in kinds for v in value.values())
    elif wanted in _PLAIN:
        is_right = type(value) in _PLAIN[wanted]
    elif dataclasses.is_dataclass(names[wanted]):
        return decode(names[wanted], value)
    else:
        is_right = value in names[wanted].__args__  # of a Literal
    if not is_right:
        raise ValueError(f"{label} is {repr(value)[:60]}, but must be {annotation}")
    return value
