"""What a snapshot stores: zlib JSON of plain values, with no class from elsewhere in the site.

Every later release has to open it, and never rewrites it. So a new field needs a default, and any
other change a new version, which `thaw` upgrades to. tests/snapshots/format_1.json holds us to it.
"""

import datetime
import zlib
from typing import Any

import msgspec

FORMAT_VERSION = 1


class FrozenPrice(msgspec.Struct, frozen=True):
    """`usd` is per hour to rent, or the whole price to own, and buys `units` of the hardware."""

    kind: str
    usd: float
    units: int
    date: datetime.date
    provider: str
    instance: str
    region: str
    source: str
    note: str
    assumed: bool


class FrozenPoint(msgspec.Struct):
    result_id: str
    hardware: str
    # The hardware and the configuration, in words.
    label: str
    latency_ms: float
    cost: float
    # Null on the joules axis.
    price: FrozenPrice | None
    on_frontier: bool
    # Before points had limits, every point could win.
    can_win: bool = True
    limits: list[str] = []

    @property
    def pricing(self) -> str | None:
        return self.price.kind if self.price else None


class LeftOut(msgspec.Struct):
    result_id: str
    label: str
    reason: str


class Column(msgspec.Struct):
    title: str
    is_number: bool


class FrozenTable(msgspec.Struct):
    """As it is shown, with a row for each point and in the same order."""

    caption: str
    columns: list[Column]
    rows: list[list[str]]
    notes: list[str]


class Frozen(msgspec.Struct):
    format_version: int
    release: str
    # Where the snapshot was when it was made.
    url: str
    model: str
    # A chart's parameters, with the defaults of the time spelt out.
    query: dict[str, list[str]]
    assumptions: dict[str, float]
    points: list[FrozenPoint]
    left_out: list[LeftOut]
    hidden_count: int
    table: FrozenTable
    # What the figure is drawn from.
    figure: dict[str, Any]
    # Those of the bundle's files that are written at once, by name.
    texts: dict[str, str]

    @property
    def compare(self) -> str:
        """Before the query had this parameter, a frontier was over all points."""
        return self.query.get("compare", ["all"])[0]

    @property
    def result_ids(self) -> list[str]:
        """A result with both kinds of price is two points."""
        return list(dict.fromkeys(point.result_id for point in self.points))


def pack(frozen: Frozen) -> bytes:
    return zlib.compress(msgspec.json.encode(frozen))


def thaw(document: bytes | memoryview) -> Frozen:
    return msgspec.json.decode(zlib.decompress(document), type=Frozen)
