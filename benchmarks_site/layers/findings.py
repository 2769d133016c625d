"""Defines a finding, and collects a profile's findings so that no layer is in two of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from benchmarks_site.layers.roofline import Roofs
from benchmarks_site.layers.rows import LayerRow, known_sum, ratio, total_time_ms
from runners.protocol.result import Layer

FindingKind = Literal[
    "untuned",
    "cpu_fallback",
    "fallback",
    "layout_conversion",
    "precision_conversion",
    "copies",
    "missed_fusion",
    "slower_than_similar",
    "memory_bound",
    "compute_bound",
    "inconclusive",
]


class Finding(msgspec.Struct):
    """Explains the time of some layers, and suggests what to do about it.

    `layers` has their names, with the largest possible saving first, and `positions` has their
    rows. `saving_ms` is the most that the next step could save, or null if that is unknown. No
    layer is in two findings, so savings add up. `share` is `time_ms` divided by the time of all the
    layers.
    """

    kind: FindingKind
    title: str
    layers: list[str]
    positions: list[int]
    source_nodes: list[str]
    time_ms: float | None
    share: float | None
    saving_ms: float | None
    is_certain: bool
    evidence: list[str]
    next_step: str


@dataclass
class ProfileAnalysis:
    """Holds a profile and the findings made so far.

    `target` is the place, such as a GPU, where its layers were meant to run.
    """

    layers: Sequence[Layer]
    rows: Sequence[LayerRow]
    roofs: Roofs
    options: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None
    clock: str | None = None
    findings: list[Finding] = field(default_factory=list, init=False)
    _explained: set[int] = field(default_factory=set, init=False)

    def __post_init__(self) -> None:
        self.total_ms = total_time_ms(self.rows)

    def unexplained_rows(
        self, test: Callable[[LayerRow], object] = lambda row: True
    ) -> list[LayerRow]:
        """Returns the layers that pass a test and are not yet in any finding."""
        return [row for row in self.rows if row.position not in self._explained and test(row)]

    def share_of(self, time_ms: float | None) -> float | None:
        return ratio(time_ms, self.total_ms)

    def add_finding(
        self,
        kind: FindingKind,
        rows: Sequence[LayerRow],
        saving_ms: Callable[[LayerRow], float | None],
        *,
        title: str,
        evidence: Sequence[str],
        next_step: str,
        is_certain: bool = True,
    ) -> None:
        """Adds a finding about these layers. Empty strings in `evidence` are left out."""
        ordered = sorted(rows, key=lambda row: (-(saving_ms(row) or 0), -(row.time_ms or 0)))
        self._explained.update(row.position for row in rows)
        self.findings.append(
            Finding(
                kind=kind,
                title=title,
                layers=[row.name for row in ordered],
                positions=[row.position for row in ordered],
                source_nodes=list(
                    dict.fromkeys(node for row in ordered for node in row.source_nodes)
                ),
                time_ms=total_time_ms(rows),
                share=self.share_of(total_time_ms(rows)),
                saving_ms=known_sum(map(saving_ms, rows)),
                is_certain=is_certain,
                evidence=list(filter(None, evidence)),
                next_step=next_step,
            )
        )
