"""What a result of the `mlperf` suite says of its submission, which it keeps in its options."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from benchmarks_site.catalog.names import name_key
from runners.protocol import result

SUITE = "mlperf"
# MLCommons prescribes these words, in its Results Messaging Guidelines.
NOT_VERIFIED = "Result not verified by MLCommons Association."
LEGEND = (
    "The MLPerf name and logo are registered and unregistered trademarks of MLCommons "
    "Association in the United States and other countries. All rights reserved. "
    "Unauthorized use strictly prohibited. See www.mlcommons.org for more information."
)


@dataclass(frozen=True)
class Scenario:
    ours: result.Scenario
    # The statistic that it scores or bounds. In Offline, latency is only time in a queue.
    latency: str | None
    # The samples in a query, where the rules fix them.
    batch: int | None = None


# Of those that share one of our scenarios, the first is a chart's default.
SCENARIOS = {
    "SingleStream": Scenario("sync", "p90", 1),
    "MultiStream": Scenario("sync", "p99", 8),
    "Server": Scenario("load", "p99"),
    "Interactive": Scenario("load", "p99"),
    "Offline": Scenario("async", None),
    # Up to v1.1 it counted streams, and the compatibility table keeps it apart from later rounds.
    "MultiStreamLegacy": Scenario("async", "p99"),
}
_SCENARIO_NAMES = {name_key(name): name for name in SCENARIOS}


def scenario_named(text: str) -> str | None:
    """By any spelling, such as "Single Stream"."""
    return _SCENARIO_NAMES.get(name_key(text))


class Entry(msgspec.Struct, frozen=True):
    """The options that describe a submission. An empty one was not stated."""

    scenario: str = ""
    round: str = ""
    division: str = ""
    # Available, preview or RDI.
    category: str = ""
    submitter: str = ""
    system: str = ""
    # The result ID.
    entry: str = ""
    # Only where it is not the model's name.
    benchmark: str = ""
    inferred: str = ""
    power: str = ""
    mj_per_query: str = ""
    # What the throughput counts, if not samples.
    items: str = ""
    run: str = ""
    # The day on which a shipped result was read from its source. Its own date is its round's.
    retrieved: str = ""

    @property
    def who(self) -> str:
        return " ".join(filter(None, [self.submitter, self.system]))

    @property
    def submission(self) -> "Entry":
        """Returns what identifies the run, whenever it was retrieved."""
        return msgspec.structs.replace(self, retrieved="")

    def title(self, model: str) -> str:
        """The benchmark's full name, with what is known of it."""
        parts = [self.round, self.division.capitalize(), self.benchmark or model, self.scenario]
        return " ".join(filter(None, ["MLPerf® Inference", *parts]))


_ENTRY_FIELDS = frozenset(Entry.__struct_fields__)


def entry_of(options: Mapping[str, str]) -> Entry:
    return Entry(**{name: value for name, value in options.items() if name in _ENTRY_FIELDS})
