"""What a price feed says, as plain values."""

import datetime
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from runners.protocol.result import check_name

RentalKind = Literal["rent", "spot"]
_MAX_USD_PER_HOUR = 100_000
_MAX_GPUS = 1000


class RefreshError(Exception):
    """The refresh can't go on. The message names each source at fault, and the cause."""


@dataclass(frozen=True)
class Machine:
    """What one instance holds. `hardware` is a name to look up in the catalogue."""

    hardware: str
    units: int = 1
    # A CPU series costs about the same for each vCPU, so its sizes can check one another.
    series: str = ""
    vcpus: int = 1


@dataclass(frozen=True)
class Listing:
    """One price of one whole instance."""

    provider: str
    instance: str
    region: str
    machine: Machine
    kind: RentalKind
    usd_per_hour: float
    # Where a feed prices the GPUs apart from their VM, this is their part of the price.
    gpus_usd_per_hour: float | None = None
    note: str = ""

    @property
    def offer(self) -> tuple[str, str, str, Machine]:
        """Returns what is rented, which is the same for its on-demand and spot prices."""
        return self.provider, self.instance, self.region, self.machine


@dataclass
class Feed:
    """The contents of one file or download."""

    format: str
    date: datetime.date | None = None
    is_date_assumed: bool = False
    # What messages call it, and what its prices cite.
    name: str = ""
    citation: str = ""
    listings: dict[tuple[object, RentalKind], Listing] = field(default_factory=dict)
    # How many entries were not used, by the codes in report.LEFT_OUT_REASONS.
    left_out: Counter[str] = field(default_factory=Counter)

    def add(self, listing: Listing) -> None:
        """Keeps the cheapest of an offer's zones. Feeds write 0 where they have no price."""
        usd = listing.usd_per_hour
        if not 0 <= usd <= _MAX_USD_PER_HOUR:
            raise ValueError(f"{usd:g} USD an hour for {listing.instance} can't be a price")
        if not 0 < listing.machine.units <= _MAX_GPUS:
            raise ValueError(f"{listing.instance} can't have {listing.machine.units} GPUs")
        for name in filter(None, (listing.provider, listing.instance, listing.region)):
            check_name("a name", name)
        known = self.listings.get((listing.offer, listing.kind))
        if round(usd, 6) and (known is None or usd < known.usd_per_hour):
            self.listings[listing.offer, listing.kind] = listing

    def add_instance(
        self,
        provider: str,
        instance: str,
        region: str,
        machine: Machine | None,
        *,
        rent: float | None = None,
        spot: float | None = None,
    ) -> None:
        """Adds an instance's prices in USD an hour, or counts it as unidentified."""
        if machine is None:
            self.left_out["unidentified"] += 1
            return
        if rent is not None:
            self.add(Listing(provider, instance, region, machine, "rent", rent))
        if spot is not None:
            self.add(Listing(provider, instance, region, machine, "spot", spot))
