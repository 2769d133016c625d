"""How long a layer would take at the pace of the layers that are most like it."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from benchmarks_site.analysis.layers import operators
from benchmarks_site.analysis.layers.table import LayerRow

# Similar layers are within this factor in work and in intensity.
_ALIKE = 4
_NEIGHBOURS = 8


@dataclass(frozen=True)
class Pace:
    expected_ms: float
    peer_count: int


def counts_flops(row: LayerRow) -> bool:
    """The work of any other layer is the bytes that it moves."""
    return row.op is None or operators.is_product(row.op) or not row.moved_mb


def _work(row: LayerRow) -> float:
    return (row.mflops if counts_flops(row) else row.moved_mb) or 0


def _kind(row: LayerRow) -> tuple[object, ...]:
    shape = operators.read_shape(row.shape)
    window = shape.window if shape else ""
    return operators.family(row.op), window, row.place, row.precision, counts_flops(row)


def _within(one: float | None, other: float | None) -> bool:
    return not one or not other or 1 / _ALIKE <= one / other <= _ALIKE


def _ms_per_work(rows: Iterable[LayerRow]) -> float:
    return median((row.time_ms or 0) / _work(row) for row in rows)


class Peers:
    def __init__(self, rows: Iterable[LayerRow]) -> None:
        self._by_kind: dict[tuple[object, ...], list[LayerRow]] = defaultdict(list)
        by_family: dict[tuple[object, ...], list[LayerRow]] = defaultdict(list)
        for row in sorted((r for r in rows if r.time_ms and _work(r)), key=_work):
            self._by_kind[_kind(row)].append(row)
            by_family[operators.family(row.op), counts_flops(row)].append(row)
        self._families = {key: (_ms_per_work(r), len(r)) for key, r in by_family.items()}

    def alike(self, row: LayerRow) -> Pace | None:
        """By those of its operator and window, with about as much work and intensity."""
        kin, work = self._by_kind.get(_kind(row), []), _work(row)
        middle = bisect_left(kin, work, key=_work)
        peers = [
            other
            for other in kin[max(middle - _NEIGHBOURS, 0) : middle + _NEIGHBOURS]
            if other is not row
            and _within(_work(other), work)
            and _within(other.intensity_flop_per_byte, row.intensity_flop_per_byte)
        ]
        return Pace(work * _ms_per_work(peers), len(peers)) if peers and work else None

    def related(self, row: LayerRow) -> Pace | None:
        """Failing that, by all of its operator."""
        found = self._families.get((operators.family(row.op), counts_flops(row)))
        return self.alike(row) or (
            Pace(_work(row) * found[0], found[1]) if found and _work(row) else None
        )
