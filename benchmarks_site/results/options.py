"""A series keeps its options as one text, such as `fusion=off;threads=2`."""

from collections.abc import Mapping


def spell_options(options: Mapping[str, str | float | bool]) -> dict[str, str]:
    def spell(value: str | float | bool) -> str:
        return ("on" if value else "off") if isinstance(value, bool) else str(value)

    return {name: spell(value) for name, value in sorted(options.items())}


def format_options(options: Mapping[str, str | float | bool]) -> str:
    return ";".join(f"{name}={value}" for name, value in spell_options(options).items())


def parse_options(text: str | None) -> dict[str, str]:
    """A value that holds a semicolon is cut there. A result's `option_values` has it whole."""
    pairs = (part.partition("=") for part in (text or "").split(";") if part)
    return {name: value for name, _, value in pairs}
