"""Names a setting in a message the way that the reader gave it.

On the command line that is a flag, such as `--shape`. The site calls the same code, but its users
fill in fields, so it supplies its own names with `use_field_names`.
"""

from __future__ import annotations

import shlex
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Iterator, Mapping, Sequence

_field_names: ContextVar[Mapping[str, str] | None] = ContextVar("field_names", default=None)


@contextmanager
def use_field_names(names_by_flag: Mapping[str, str]) -> Iterator[None]:
    """Makes the messages that are written in this block use these names in place of flags."""
    token = _field_names.set(names_by_flag)
    try:
        yield
    finally:
        _field_names.reset(token)


def setting(flag: str) -> str:
    """Returns the reader's name for the setting that this flag gives."""
    return (_field_names.get() or {}).get(flag, flag)


def format_examples(flag: str, examples: Sequence[str]) -> str:
    """Writes example values so that they can be pasted into a command, or into a form's field."""
    if _field_names.get():
        return "; ".join(examples)
    return " ".join(f"{flag} {shlex.quote(example)}" for example in examples)
