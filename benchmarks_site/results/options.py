"""A series keeps its options as one text, such as `fusion=off;threads=2`."""

from collections.abc import Mapping


def format_options(options: Mapping[str, str | float | bool]) -> str:
    def spell(value: str | float | bool) -> str:
        return ("on" if value else "off") if isinstance(value, bool) else str(value)

    return ";".join(f"{name}={spell(value)}" for name, value in sorted(options.items()))


def parse_options(text: str | None) -> dict[str, str]:
    pairs = (part.partition("=") for part in (text or "").split(";") if part)
    return {name: value for name, _, value in pairs}
