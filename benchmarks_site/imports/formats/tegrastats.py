"""Reads a Jetson's tegrastats log, which gives the power of a run that is imported with it."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement
from benchmarks_site.imports.tables.text import BadFileError, NotImportableError
from runners.tool_output.tegrastats import MODULE_RAILS, scope_of

TITLE = "tegrastats log"
_RAIL_SETS = list(dict.fromkeys(names for sets in MODULE_RAILS.values() for names in sets))
# A rail shows the current reading, then the mean so far. A number with no unit or slash after it
# may have been cut.
_RAIL = re.compile(
    rf"\s({'|'.join(sorted({name for names in _RAIL_SETS for name in names}))})"
    r"\s+(\d[\d.,]{0,20})(?: ?([MU]?W)\b|/)"
)
_WATTS_PER_UNIT = {"": 1e-3, "MW": 1e-3, "UW": 1e-6, "W": 1}
_TIMESTAMP = re.compile(r"(?:(\d\d-\d\d)-(\d{4})|(\d{4}-\d\d-\d\d))[T\s]+(\d\d:\d\d:\d\d)")
_JETSON = re.compile(r"jetson|tegra|xavier|orin|thor|nano|tx[12]", re.I)
_FEW_SAMPLES = 5


@dataclass(slots=True)
class TimestampedDraft(Draft):
    """A run whose log says when its calls started and ended, by the machine's own clock."""

    span: tuple[datetime | None, datetime | None] = (None, None)


class _Sample(NamedTuple):
    timestamp: datetime | None
    power_w: float


def _could_be_a_jetson(draft: Draft) -> bool:
    name = draft.fields.get("hardware", {}).get("name")
    return not name or bool(_JETSON.search(name))


@dataclass
class _PowerLog(Supplement):
    """A log's power samples, which are matched to runs by timestamp or else by file name."""

    source: Source
    rails: tuple[str, ...]
    samples: list[_Sample]

    @cached_property
    def _timestamped_samples(self) -> list[tuple[datetime, float]]:
        return sorted((timestamp, power_w) for timestamp, power_w in self.samples if timestamp)

    def _powers_during(self, draft: Draft) -> list[float] | None:
        """Returns the power samples within a run, or None if either log lacks timestamps.

        It leaves out the run's first and last second, which are partly idle.
        """
        start, end = draft.span if isinstance(draft, TimestampedDraft) else (None, None)
        if not (start and end and self._timestamped_samples):
            return None
        first = bisect_right(self._timestamped_samples, start, key=lambda sample: sample[0])
        last = bisect_left(self._timestamped_samples, end, key=lambda sample: sample[0])
        return [power_w for _, power_w in self._timestamped_samples[first:last]]

    def _add_power(self, draft: Draft, powers_w: list[float], coverage: str) -> None:
        draft.fields |= {
            "power_w": round(fmean(powers_w), 6),
            "power_scope": scope_of(self.rails[0]),
            "environment": draft.fields.get("environment", {})
            | {
                "power_rails": " + ".join(self.rails),
                "power_samples": len(powers_w),
                "power_first_w": powers_w[0],
                "power_least_w": min(powers_w),
                "power_most_w": max(powers_w),
            },
        }
        count = f"{len(powers_w):,} sample{'s' * (len(powers_w) > 1)}"
        draft.notes.append(
            f"Power is the mean of {' + '.join(self.rails)} over {count} from tegrastats: "
            f"{coverage}"
        )
        if len(powers_w) < _FEW_SAMPLES:
            draft.warnings.append(f"The power rests on only {count}.")
        if not _could_be_a_jetson(draft):
            draft.warnings.append("The power is a Jetson's, but the run names other hardware.")
        draft.sources.append(self.source)

    def _candidates(self, drafts: list[Draft]) -> list[Draft]:
        """Returns the runs that could take this power, preferring Jetsons in the same folder."""
        runs = [
            draft
            for draft in drafts
            if draft.origin == "reported"
            and draft.fields.get("status") != "failed"
            and "power_w" not in draft.fields
        ]
        runs = list(filter(_could_be_a_jetson, runs)) or runs
        return [r for r in runs if r.sources[0].path.parent == self.source.path.parent] or runs

    def _match_by_name(self, runs: list[Draft]) -> Draft:
        """Returns the one run that this log belongs to, by their file names."""
        # For example, fp16-power.log matches fp16.log. Only whole words count, because a shared
        # letter or two would be chance.
        stem = self.source.path.stem
        words = {stem, *(stem[: m.start()] for m in re.finditer(r"[-_. ]", stem))}
        words |= {stem[m.end() :] for m in re.finditer(r"[-_. ]", stem)}
        named = [run for run in runs if run.sources[0].path.stem in words]
        longest = max((len(run.sources[0].path.stem) for run in named), default=0)
        found = [run for run in named if len(run.sources[0].path.stem) == longest] or runs
        if len(found) > 1:
            is_beside = found[0].sources[0].path.parent == self.source.path.parent
            raise (BadFileError if is_beside else NotImportableError)(
                f"{self.source.name}: this power could belong to {len(found)} runs, and no "
                "timestamps tell which. Import it with its own run alone, or name it after that "
                "run's file, as fp16-power.log is after fp16.log"
            )
        return found[0]

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        runs = self._candidates(drafts)
        if not runs:
            raise NotImportableError(
                f"{self.source.name}: it holds no timings, only power, and no run here can take "
                "it. Import it together with the log of the run that it measured. Estimates, "
                "published figures and results that already have a power figure can't use it"
            )
        windows = [(run, self._powers_during(run)) for run in runs]
        if any(powers_w for _, powers_w in windows):
            for run, powers_w in windows:
                if powers_w:
                    self._add_power(run, powers_w, "those stamped while the calls ran.")
            if missed := sum(not powers_w for _, powers_w in windows):
                self.source.notices.append(
                    f"{self.source.name}: no sample is stamped within {missed} of the "
                    f"{len(runs)} runs, so it gives those no power"
                )
            return
        run = self._match_by_name(runs)
        coverage = "the whole log, which may hold idle time before and after the run."
        self._add_power(run, [sample.power_w for sample in self.samples], coverage)
        if self._powers_during(run) is not None:
            problem = (
                "No sample of the power log is stamped within the run, so all were used. Check "
                "that the logs belong together, and that the run lasts several seconds."
            )
            run.warnings.append(problem)
            self.source.notices.append(f"{self.source.name}: {problem}")


def detect(source: Source) -> bool:
    return not source.is_json and (source.has("ram ", "(lfb ") or source.has("ram ", "gr3d_freq"))


def _parse_timestamp(line: str) -> datetime | None:
    """Returns a line's timestamp, if it has one.

    tegrastats writes the month first. Another program that adds a timestamp may start with the
    year.
    """
    if match := _TIMESTAMP.search(line, 0, 100):
        with suppress(ValueError):
            day = match[3] or f"{match[2]}-{match[1]}"
            return datetime.fromisoformat(f"{day}T{match[4]}")
    return None


def read(source: Source) -> Iterator[Supplement]:
    rails: tuple[str, ...] = ()
    samples, lines_without_rails = [], 0
    for number, text in source.lines():
        line = text.upper()
        if "RAM" not in line:
            continue
        found = {name: (figure, unit) for name, figure, unit in _RAIL.findall(line)}
        names = next((names for names in _RAIL_SETS if found.keys() >= set(names)), None)
        if not names:
            lines_without_rails += "(LFB" in line
            continue
        if rails not in ((), names):
            raise source.error(
                f"the power was on {' + '.join(rails)}, but is here on {' + '.join(names)}. "
                "Keep each board's log in a file of its own",
                number,
            )
        rails = names
        power_w = sum(
            source.number(found[name][0], number, name) * _WATTS_PER_UNIT[found[name][1]]
            for name in names
        )
        samples.append(_Sample(_parse_timestamp(line), round(power_w, 6)))
    if not samples:
        raise NotImportableError(
            f"{source.name}: no line has the rails of a whole module, such as VDD_IN. Run "
            "tegrastats with sudo. A Jetson Nano 2GB has no power sensor"
        )
    if lines_without_rails:
        source.notices.append(
            f"{source.name}: {' + '.join(rails)} is missing from {lines_without_rails} of its "
            "lines, which are left out"
        )
    yield _PowerLog(source, rails, samples)


def read_embedded(source: Source) -> Iterator[Supplement]:
    """Reads any tegrastats lines in another tool's log, as when both shared a terminal."""
    if detect(source):
        try:
            yield from read(source)
        except NotImportableError as error:
            source.notices.append(str(error))
