"""Accounts for the runs of a log that have no timings."""

from dataclasses import dataclass, field

from benchmarks_site.results.importers.base import Source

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
