"""Describes what a refresh did. Reports are stored as JSON, so these fields can't be renamed."""

import datetime
from dataclasses import dataclass, field
from typing import Literal

from benchmarks_site.price_updates.feeds import Feed, Listing

HoldCode = Literal[
    "spot", "gpu_spot", "same_mistake", "peers", "other_source", "jump", "withdrawn", "own_price"
]
_SPOT_RULE = " A spot price can't be above the on-demand price, or on GCP above 90% of it."
_HOLD_MESSAGES: dict[HoldCode, str] = {
    "spot": "It costs {0:g} USD on demand and {1:g} USD at the spot price." + _SPOT_RULE,
    "gpu_spot": "Its GPUs cost {0:g} USD on demand and {1:g} USD at the spot price." + _SPOT_RULE,
    "same_mistake": "It is close to the {0:g} USD in {source}, whose spot price shows it is wrong.",
    "peers": "This source's other sizes and regions suggest about {0:.3g} USD.",
    "other_source": "It contradicts {source}, which says {0:g} USD.",
    "jump": "It is too far from the stored price, {0:g} USD. Withdraw that one to accept this.",
    "withdrawn": "This offer was withdrawn on this site at {0:g} USD, and has hardly changed.",
    "own_price": "This site has its own price for this offer, {0:g} USD.",
}
LEFT_OUT_REASONS = {
    "marketplace": "from marketplace or community hosts",
    "unidentified": "with a fraction of a GPU, or a GPU or form factor that is not known",
    "unknown_size": "priced per GPU, in an instance of unknown size",
    "unknown_provider": "from providers that are not known",
    "no_answer": "for providers that did not answer the feed, whose prices stay as they are",
    "reserved": "needing a commitment",
    "region": "in other regions",
    "not_in_catalogue": "for hardware that is not in the catalogue",
}


@dataclass(frozen=True)
class HoldReason:
    """Says why a price is held back, with the figures that show it."""

    reason: HoldCode
    usd: tuple[float, ...]
    # This names the other feed or region that the figures come from.
    source: str = ""

    def __str__(self) -> str:
        return _HOLD_MESSAGES[self.reason].format(*self.usd, source=self.source)


@dataclass
class ReportedPrice:
    """Describes a price that was added, withdrawn or held back."""

    hardware: str
    provider: str
    instance: str
    region: str
    units: int
    kind: str
    usd: float
    date: datetime.date | None
    source: str = ""
    objection: HoldReason | None = None

    @classmethod
    def from_listing(
        cls, feed: Feed, listing: Listing, objection: HoldReason | None = None
    ) -> "ReportedPrice":
        machine, usd = listing.machine, round(listing.usd_per_hour, 6)
        offer = (listing.provider, listing.instance, listing.region, machine.units, listing.kind)
        return cls(machine.hardware, *offer, usd, feed.date, feed.name, objection)

    @property
    def offer(self) -> str:
        return " ".join(filter(None, (self.provider, self.instance, self.region)))

    @property
    def pricing(self) -> str:
        return "spot" if self.kind == "spot" else "on demand"

    def __str__(self) -> str:
        hardware = f"{self.units} × {self.hardware}" if self.units > 1 else self.hardware
        # A CPU instance's hardware has the offer's own name.
        what = self.offer if self.offer.startswith(hardware) else f"{hardware}, {self.offer}"
        line = f"{what}, {self.pricing}: {self.usd:g} USD an hour, {self.date}"
        return f"{line} ({self.source}). {self.objection}" if self.objection else line


@dataclass
class ReportedSource:
    """Describes one feed that was read, and counts its entries that were not used."""

    name: str
    date: datetime.date | None
    is_date_assumed: bool
    price_count: int
    left_out: dict[str, int]

    def __str__(self) -> str:
        dated = f"dated {self.date}"
        if self.is_date_assumed:
            dated = f"undated and assumed to be from {self.date}"
        parts = [f"{count} {LEFT_OUT_REASONS[code]}" for code, count in self.left_out.items()]
        left_out = f" Entries not used: {'; '.join(parts)}." if parts else ""
        return f"{self.name}, {dated}: {self.price_count} prices.{left_out}"


@dataclass
class RefreshReport:
    sources: list[ReportedSource] = field(default_factory=list)
    added: list[ReportedPrice] = field(default_factory=list)
    withdrawn: list[ReportedPrice] = field(default_factory=list)
    held_back: list[ReportedPrice] = field(default_factory=list)
    unchanged_count: int = 0
    # This counts the prices that were not used because the site has newer or dated ones.
    older_count: int = 0

    @property
    def summary(self) -> str:
        return (
            f"{len(self.added)} added, {len(self.withdrawn)} replaced or no longer offered, "
            f"{self.unchanged_count} unchanged, {self.older_count} older than the site's, "
            f"{len(self.held_back)} held back"
        )
