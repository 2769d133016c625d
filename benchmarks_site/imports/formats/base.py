"""What an importer is given, and what it gives back. Importers never touch the database.

A model's name, from the name of its file.

Timings as NVIDIA's and Microsoft's programs print them: a number, then its unit.

Accounts for the runs of a log that have no timings.
"""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, Protocol, TypeVar

import msgspec

from benchmarks_site.imports.tables.table import Columns, Table, parse_table
from benchmarks_site.imports.tables.text import NotOursError, TableError
from runners.protocol.result import MIN_SAMPLES, Origin

ValueT = TypeVar("ValueT")
# What a person says that the files don't, by the names in answers.py.
Answers = Mapping[str, str]

MS_PER_UNIT = {"ms": 1, "s": 1e3, "us": 1e-3, "µs": 1e-3, "μs": 1e-3, "ns": 1e-6}
_LINE = re.compile(r"([^\r\n]*)(?:\r*\n|\r|\Z)")
# No tool's figure stands further along a line, and patterns stay quick on any input.
_MAX_LINE_CHARS = 2**14


@dataclass
class Source:
    """One text to import: decoded, and without a byte-order mark or colour codes."""

    # As messages call it, with any folders that are known.
    name: str
    text: str
    # The file that it came from: itself, or a workbook or zip.
    file: str = ""
    # For the person importing: what was assumed or passed over.
    notices: list[str] = field(default_factory=list)
    # Found in a folder, a zip or a workbook, so it need not hold anything to import.
    is_one_of_many: bool = False
    # Set once it has been detected.
    format: str = ""

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name.replace("\\", "/"))

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, numbered from 1. Very long ones lose their middle."""
        for number, match in enumerate(_LINE.finditer(self.text), 1):
            line = match[1].replace("\xa0", " ").rstrip()
            if len(line) > _MAX_LINE_CHARS:
                line = f"{line[: _MAX_LINE_CHARS // 2]}…{line[-_MAX_LINE_CHARS // 2 :]}"
            if line:
                yield number, line

    @cached_property
    def _folded(self) -> str:
        # A pattern would keep a string for every word, and there may be 40 million.
        folded = self.text.replace("\t", " ").replace("\xa0", " ").lower()
        while "  " in folded:
            folded = folded.replace("  ", " ")
        return folded

    def has(self, *phrases: str) -> bool:
        """Whether it holds them all, in any letter case and spacing."""
        return all(phrase.lower() in self._folded for phrase in phrases)

    def release(self) -> None:
        """Frees the text, once it has been read. Its name and messages remain."""
        self.text = self._folded = ""

    @property
    def is_json(self) -> bool:
        """By its start alone, so that a file cut short is still known for what it is."""
        return bool(re.match(r'\s*(?:\[\s*)?\{\s*"', self.text))

    def json(self, kind: type[ValueT]) -> ValueT:
        """Decoded and checked. Numbers may be written as strings."""
        try:
            return msgspec.json.decode(self.text, type=kind, strict=False)
        except msgspec.ValidationError as error:
            raise self.error(error) from None
        except (ValueError, RecursionError) as error:
            problem = str(error)
        # The standard parser says which line is wrong. It need keep no object for that.
        try:
            json.loads(self.text, object_pairs_hook=len)
        except json.JSONDecodeError as error:
            problem = f"the JSON is broken or cut short ({error.msg})"
            raise self.error(problem, error.lineno, error.colno) from None
        except (ValueError, RecursionError):
            pass
        raise self.error(f"the JSON can't be read ({problem})")

    def table(self, columns: Columns) -> Table:
        table = parse_table(self.name, self.text, columns)
        self.notices += table.notices
        return table

    def place(self, line: int | None = None, column: str | int | None = None) -> str:
        parts = [self.name, line and f"line {line}", column and f"column {column}"]
        return ", ".join(str(part) for part in parts if part)

    def error(
        self, problem: object, line: int | None = None, column: str | int | None = None
    ) -> TableError:
        return TableError(f"{self.place(line, column)}: {problem}")

    def no_timings(self, why: str) -> NotOursError:
        return NotOursError(f"{self.name}: it holds no timings. {why}")

    def number(self, text: str, line: int | None = None, column: str | None = None) -> float:
        """As a program printed it, which in some locales is with a decimal comma."""
        try:
            value = float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or "_" in text:
            raise self.error(f"{text[:40]!r} is not a number", line, column)
        return value

    def time_ms(
        self, text: str, unit: str, line: int | None = None, column: str | None = None
    ) -> float:
        if unit.lower() not in MS_PER_UNIT:
            raise self.error(f"{unit[:20]!r} is not one of ns, us, ms and s", line, column)
        return tidy(self.number(text, line, column) * MS_PER_UNIT[unit.lower()])


def tidy(value: float) -> float:
    """So that 0.0073 s and 7.3 ms are the same figure."""
    return float(f"{value:.15g}")


@dataclass(slots=True)
class Draft:
    """What a file says of one run."""

    place: str
    # Those of protocol.ResultDocument, as JSON. Leave out whatever the file does not say.
    fields: dict[str, Any]
    # Likely but not stated, such as a model's name from its file's. An answer wins over these.
    hints: dict[str, str] = field(default_factory=dict)
    # For a tool that counts calls. Throughput follows once the batch is known.
    calls_per_s: float | None = None
    # The importer's own words. They can be reworded without making the result a new one.
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    origin: Origin = "reported"
    owner_name: str | None = None
    is_retracted: bool = False
    # Why a name is asked for although the file seems to give it, by the question's name.
    why_asked: Mapping[str, str] | None = None
    # Set by gathering.py: the format's name, and each text that the result rests on.
    format: str = ""
    sources: list[Source] = field(default_factory=list)


class Supplement(ABC):
    """What a file says of runs in other files: layers, power, accuracy, a system."""

    source: Source

    @abstractmethod
    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        """Changes the drafts, and adds `source` to each that it changed. It may add a draft.

        Raises NotOursError if it is of no run here.
        """


class Importer(Protocol):
    """A module in formats.py's table."""

    # For people: "trtexec log".
    TITLE: str

    def detect(self, source: Source) -> bool:
        """Quick, and true also of a file that is cut short or has no timings."""

    def read(self, source: Source) -> Iterable[Draft | Supplement]:
        """Raises TableError, and nothing else. It yields as it goes, so that a cap can stop it."""


_SUFFIXES = re.compile(
    r"(?:\.(?:onnx|ort|engine|trt|plan|xml|blob|tflite|pb|prototxt|caffemodel|uff|meta))+$", re.I
)
_SAYS_NOTHING = re.compile(
    r"(?:my|saved|openvino)?[-_ ]?(?:model|net(?:work)?|engine|graph|deploy)"
)


def model_hint(path: str) -> dict[str, str]:
    """For Draft.hints. Empty where the name could be any model's, such as model.onnx."""
    stem = _SUFFIXES.sub("", re.split(r"[/\\]", path.strip().strip("\"'"))[-1]).strip()
    words = re.sub(r"[-_.]?(?:fp|bf|int|f)?\d+$", "", stem.lower())
    return {"model": stem} if words and not _SAYS_NOTHING.fullmatch(words) else {}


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


_MAX_NAMED = 10


@dataclass
class UntimedRuns:
    source: Source
    # The last one's cause. It starts as that of a log with no runs at all.
    why: str
    count: int = 0
    _named: list[str] = field(default_factory=list)

    def add(self, line: int | None, why: str) -> None:
        self.why, self.count = why, self.count + 1
        if self.count <= _MAX_NAMED:
            self._named.append(f"{self.source.place(line)}: this run has no timings. {why}")

    def report(self, any_is_timed: bool) -> None:
        if not any_is_timed:
            raise self.source.no_timings(self.why)
        self.source.notices += self._named
        if (more := self.count - _MAX_NAMED) > 0:
            self.source.notices.append(f"{self.source.name}: {more} more runs have no timings")
