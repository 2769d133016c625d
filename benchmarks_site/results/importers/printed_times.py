"""Timings as NVIDIA's and Microsoft's programs print them: a number, then its unit."""

import math
import re
from typing import Any

from benchmarks_site.results.importers.base import MS_PER_UNIT, Source
from runners.protocol import MIN_SAMPLES

_FIGURE = re.compile(r"\s*(\S{0,40}\d(?=[^\W\d]+(?![\w+-]))|\S*)\s*([^\W\d]*)")
# Rounding can make one call at a time look like slightly more.
_MOST_FOR_ONE_CALL = 1.02


def ends_file(source: Source, text: str) -> bool:
    """Whether nothing follows it, so that it may have been cut."""
    return source.text[-100:].rstrip().endswith(text.strip()[-10:].rpartition(" ")[2])


def time_ms(source: Source, text: str, line: int, column: str) -> float | None:
    """Of the figure that the text starts with. None where the file ends before its unit does."""
    match = _FIGURE.match(text)
    assert match
    number, unit = match[1], {"sec": "s"}.get(match[2].lower(), match[2])
    if unit.lower() not in MS_PER_UNIT and ends_file(source, text):
        return None
    if not unit:
        raise source.error(f"{number[:40]!r} has no unit, such as ms", line, column)
    return source.time_ms(number, unit, line, column)


def calls_in_flight(mean_ms: float, calls_per_s: float) -> int:
    """By Little's law, and rounded up: a caller is not in a call all of the time."""
    busy = min(mean_ms * calls_per_s / 1000, 1e9)
    return max(1, math.ceil(busy / _MOST_FOR_ONE_CALL))


def tail_notes(fields: dict[str, Any], calls: float | None) -> list[str]:
    """These programs print a percentile however few calls there were."""
    return [
        f"The stated p{percent} rests on {calls:g} calls, where a sound one needs {least}."
        for percent, least in MIN_SAMPLES.items()
        if calls and calls < least and f"latency_p{percent}_ms" in fields
    ]
