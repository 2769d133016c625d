"""Normalises a configuration's options, and writes and reads lines like `fusion=off;threads=2`.

Options are stored and compared as a mapping. The line is for people and for tables. A name or a
value that would make it ambiguous is quoted as in JSON, as in `a="1;b=2"`.
"""

import json
import re
from collections.abc import Mapping

_QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\])*"'
_PAIR = re.compile(rf"\s*({_QUOTED}|[^=;]*)\s*(?:=\s*({_QUOTED}|[^;]*)\s*)?(?:;|\Z)")


def normalize_options(options: Mapping[str, str | float | bool]) -> dict[str, str]:
    """Returns the options as they are stored: sorted by name, with every value as text."""

    def to_text(value: str | float | bool) -> str:
        return ("on" if value else "off") if isinstance(value, bool) else str(value)

    return {name: to_text(value) for name, value in sorted(options.items())}


def _needs_quotes(text: str, separators: str) -> bool:
    return text.startswith('"') or text != text.strip() or any(s in text for s in separators)


def _quote(text: str, separators: str) -> str:
    return json.dumps(text, ensure_ascii=False) if _needs_quotes(text, separators) else text


def _unquote(text: str, separators: str) -> str:
    """Removes only the quotes that `_quote` would have added. Any others belong to the text."""
    text = text.strip()
    if re.fullmatch(_QUOTED, text) and _needs_quotes(inner := json.loads(text), separators):
        return str(inner)
    return text


def format_options(options: Mapping[str, str]) -> str:
    """Writes the options as one line, sorted by name."""
    pairs = sorted(options.items())
    return ";".join(f"{_quote(name, '=;')}={_quote(value, ';')}" for name, value in pairs)


def read_options_cell(text: str) -> dict[str, str]:
    """Reads the `options` cell of a table. A name with no value is switched on."""
    return {
        _unquote(pair[1], "=;"): "on" if pair[2] is None else _unquote(pair[2], ";")
        for pair in _PAIR.finditer(text)
        if pair[1] or pair[2] is not None
    }
