"""What has been learnt about one configuration, and which of its timed processes count."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from runners.benchmark.disturbance import Interference
from runners.benchmark.load import Served
from runners.protocol import result
from runners.worker.messages import Facts, ReplyFields

# With fewer, the spread between processes can't be told.
_MIN_CLEAN_PROCESSES = 3


@dataclass(frozen=True)
class TimedProcess:
    """One process's samples, with what was watched while it ran."""

    run: result.Run
    interference: Interference
    # Its account of the requests, if it ran under load.
    served: Served | None
    power_w: float | None
    warnings: list[str]
    device_state: dict[str, Any]


@dataclass
class MeasurementRecord:
    """All that has been learnt about one configuration so far."""

    failure: str | None = None
    processes: list[TimedProcess] = field(default_factory=list)
    # How many times a disturbed process was timed again.
    retakes: int = 0
    output_checks: list[result.Check] = field(default_factory=list)
    other_checks: list[result.Check] = field(default_factory=list)
    # The workers' replies and their back end's facts, each merged into one.
    reply: ReplyFields = field(default_factory=ReplyFields)
    facts: Facts = field(default_factory=Facts)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    power_scope: str | None = None
    device_state: dict[str, Any] = field(default_factory=dict)
    quantization: result.Quantization | None = None
    calibration: result.Calibration | None = None
    accuracy: result.Accuracy | None = None
    output_shapes: list[list[int]] | None = None
    layers: list[result.Layer] = field(default_factory=list)
    profile: result.Profile | None = None

    @property
    def _clean(self) -> list[TimedProcess]:
        return [each for each in self.processes if not each.interference.is_disturbed]

    @property
    def was_overrun(self) -> bool:
        """Says whether it fell behind the requests with no other work to blame."""
        return any(each.served and each.served.unserved for each in self._clean)

    @property
    def counted(self) -> list[TimedProcess]:
        """Returns the clean processes if they are enough to stand alone, and otherwise all."""
        enough = max(_MIN_CLEAN_PROCESSES, len(self.processes) / 2)
        return self._clean if len(self._clean) >= enough or self.was_overrun else self.processes

    @property
    def runs(self) -> list[result.Run]:
        return [each.run for each in self.counted]

    @property
    def served(self) -> list[Served]:
        return [each.served for each in self.counted if each.served]

    @property
    def worst_interference(self) -> Interference:
        among_counted = (each.interference for each in self.counted)
        return max(among_counted, key=lambda each: each.severity, default=Interference())

    def next_to_retake(self) -> int | None:
        """Returns the position of a disturbed process, unless no retake could change the result."""
        if self.failure or self.was_overrun:
            return None
        spoiled = (at for at, each in enumerate(self.processes) if each.interference.is_disturbed)
        return next(spoiled, None)

    def take(self, reply: ReplyFields) -> None:
        """Adds what a worker found out."""
        facts = reply.get("facts", Facts()).copy()
        self.notes += facts.pop("notes", [])
        self.device_state.update(facts.pop("environment", {}))
        self.facts.update(facts)
        self.reply.update(reply)
