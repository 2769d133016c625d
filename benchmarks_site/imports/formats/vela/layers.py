"""Reads Vela's NETWORK_per-layer.csv. It counts cycles, so times need the clock from a summary."""

from dataclasses import dataclass

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement, model_hint
from benchmarks_site.imports.formats.vela.estimate import (
    COUNT_COLUMNS,
    add_layers,
    matches_cycles,
    total_cycles,
    vela_drafts,
)
from benchmarks_site.imports.tables.table import Columns, TableRow, has_columns, parse_table
from runners.tool_output.vela import VELA

TITLE = "Vela per-layer CSV"

_OPERATOR_COLUMNS = ("original_operator", "tflite_operator", "tosa_operator")
# The percentages are read only to find out the decimal mark.
_NUMBERS = (*COUNT_COLUMNS, "util", "util_mac")
_COLUMNS = Columns(
    ("nng_operator", *COUNT_COLUMNS), (*_OPERATOR_COLUMNS, "name"), {name: {} for name in _NUMBERS}
)


@dataclass
class _VelaLayers(Supplement):
    """Per-layer cycles, which join the summary that has the same total."""

    source: Source
    rows: list[dict[str, str]]

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        # Each compilation overwrites this file, so it belongs to only one of a folder's summaries.
        estimates, cycles = vela_drafts(drafts), total_cycles(self.rows)
        same_total = [draft for draft in estimates if matches_cycles(draft, cycles, len(self.rows))]
        same_folder = [d for d in same_total if d.sources[0].path.parent == self.source.path.parent]
        if len(matches := same_folder or same_total) == 1:
            add_layers(matches[0], self.rows)
            matches[0].sources.append(self.source)
            return
        if not matches and any(
            d.sources[0].path.parent == self.source.path.parent for d in estimates
        ):
            problem = "no summary has that total, so they are cut short or of another compilation"
        elif matches:
            problem = (
                f"{len(matches)} summaries have that total, so import them with their own alone"
            )
        else:
            drafts.append(self._standalone_draft(cycles))
            return
        self.source.notices.append(
            f"{self.source.name}: these layers were left out. They take {cycles} cycles, and "
            f"{problem}."
        )

    def _standalone_draft(self, cycles: int) -> Draft:
        """Returns an invalid result that has the layers, but no latency."""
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


def _parse_row(row: TableRow) -> dict[str, str]:
    counts = {}
    for column in COUNT_COLUMNS:
        count = row.number(column)
        if count is None or not 0 <= count < 1e15:
            raise row.error(f"{row.text(column)[:40]!r} is not a count", column)
        counts[column] = str(round(count))
    operator = row.name("nng_operator")
    original = next(filter(None, map(row.name, _OPERATOR_COLUMNS)), operator)
    return counts | {"original": original, "operator": operator, "name": row.name("name")}


def read(source: Source) -> list[Supplement]:
    rows = parse_table(source.name, source.text, _COLUMNS).rows
    return [_VelaLayers(source, list(map(_parse_row, rows)))]
