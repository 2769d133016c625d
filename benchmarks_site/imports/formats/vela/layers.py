"""Vela's NETWORK_per-layer.csv. It counts cycles, so its times need the clock from a summary."""

from dataclasses import dataclass

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement, model_hint
from benchmarks_site.imports.formats.vela.estimate import (
    COUNT_COLUMNS,
    add_layers,
    adds_up,
    estimates_among,
    total_cycles,
)
from benchmarks_site.imports.tables.table import Columns, Row, has_columns, parse_table
from runners.tool_output.vela import VELA

TITLE = "Vela per-layer CSV"

_ORIGINALS = ("original_operator", "tflite_operator", "tosa_operator")
# The shares are read only to show which mark is the decimal one.
_NUMBERS = (*COUNT_COLUMNS, "util", "util_mac")
_COLUMNS = Columns(
    ("nng_operator", *COUNT_COLUMNS), (*_ORIGINALS, "name"), {name: {} for name in _NUMBERS}
)


@dataclass
class _Layers(Supplement):
    source: Source
    rows: list[dict[str, str]]

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        # Each compilation overwrites this file, so a folder's other summaries are not its own.
        estimates, cycles = estimates_among(drafts), total_cycles(self.rows)
        alike = [draft for draft in estimates if adds_up(draft, cycles, len(self.rows))]
        near = [d for d in alike if d.sources[0].path.parent == self.source.path.parent]
        if len(ours := near or alike) == 1:
            add_layers(ours[0], self.rows)
            ours[0].sources.append(self.source)
            return
        if not ours and any(d.sources[0].path.parent == self.source.path.parent for d in estimates):
            problem = "no summary has that total, so they are cut short or of another compilation"
        elif ours:
            problem = f"{len(ours)} summaries have that total, so import them with their own alone"
        else:
            drafts.append(self._alone(cycles))
            return
        self.source.notices.append(
            f"{self.source.name}: these layers were left out. They take {cycles} cycles, and "
            f"{problem}."
        )

    def _alone(self, cycles: int) -> Draft:
        reason = (
            f"These layers take {cycles} cycles, but the file has no clock to make a latency of "
            "them. Import it with the summary CSV that Vela wrote beside it."
        )
        self.source.notices.append(f"{self.source.name}: {reason}")
        fields = {"runtime": {"name": VELA}, "status": "invalid", "reason": reason}
        network, suffix, _ = self.source.path.name.partition("_per-layer")
        hints = model_hint(network) if suffix else {}
        draft = Draft(self.source.name, fields, hints, origin="estimated", format=VELA)
        draft.sources.append(self.source)
        add_layers(draft, self.rows)
        return draft


def detect(source: Source) -> bool:
    return has_columns(source.text, "nng_operator", "op_cycles")


def _counts(row: Row) -> dict[str, str]:
    counts = {}
    for column in COUNT_COLUMNS:
        count = row.number(column)
        if count is None or not 0 <= count < 1e15:
            raise row.error(f"{row.text(column)[:40]!r} is not a count", column)
        counts[column] = str(round(count))
    operator = row.name("nng_operator")
    original = next(filter(None, map(row.name, _ORIGINALS)), operator)
    return counts | {"original": original, "operator": operator, "name": row.name("name")}


def read(source: Source) -> list[Supplement]:
    rows = parse_table(source.name, source.text, _COLUMNS).rows
    return [_Layers(source, list(map(_counts, rows)))]
