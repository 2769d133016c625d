"""Finds the price that applies to a device or its hardware, and says why others do not."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from django.db.models import Q
from django.utils import timezone

from benchmarks_site.catalog.models import Hardware, Price
from benchmarks_site.catalog.offers import (
    Pricing,
    Quote,
    cheapest_offer,
    current_quotes,
    describe_amount,
    describe_quote,
    latest_quotes,
    offers_for_device,
)
from benchmarks_site.core.formatting import figure
from benchmarks_site.fleet.models import Device, DevicePrice
from benchmarks_site.fleet.roles import Role

# What `pricing=any` stands for. A spot instance can be taken away, so it is a separate choice.
PRICINGS: tuple[Pricing, ...] = ("rent", "own")
_PRICE_ID = re.compile(r"(hardware|device)-([0-9]{1,18})")
_FOR_ONE_UNIT = "It is the cheapest way to get one unit, so it applies where no more are needed."

StoredPrice = Price | DevicePrice
Status = Literal[
    "in_use", "overridden", "dearer", "stand_in", "out_of_date", "replaced", "withdrawn"
]


def _privacy_filter(include_private: bool) -> Q:
    return Q() if include_private else Q(is_private=False)


def _current(quotes: Iterable[tuple[int, Quote]]) -> dict[tuple[int | None, Pricing], list[Quote]]:
    grouped: dict[tuple[int | None, Pricing], list[Quote]] = defaultdict(list)
    for key, quote in quotes:
        grouped[key, quote.kind].append(quote)
    today = timezone.localdate()
    return {
        (key, kind): current_quotes(group, kind, today) for (key, kind), group in grouped.items()
    }


class PriceBook:
    """Holds every price in force for some hardware, which it reads in two queries.

    Include private prices only for a private model. A public model's costs must not depend on who
    asks, because a member's snapshot of them is public.
    """

    def __init__(self, hardware_ids: Iterable[int], *, include_private: bool = False) -> None:
        ids, usable = set(hardware_ids), Q(withdrawn_reason="") & _privacy_filter(include_private)
        prices = Price.objects.filter(usable, hardware__in=ids)
        device_prices = DevicePrice.objects.filter(usable, device__hardware__in=ids)
        self._of_hardware = _current((price.hardware_id, price.quote) for price in prices)
        self._of_device = _current((price.device_id, price.quote) for price in device_prices)

    def offers(self, kind: Pricing, hardware_id: int, device_id: int | None = None) -> list[Quote]:
        """Returns the offers that apply, cheapest per unit first."""
        of_device = self._of_device.get((device_id, kind), [])
        return offers_for_device(of_device, self._of_hardware.get((hardware_id, kind), []))

    def quote(self, kind: Pricing, hardware_id: int, device_id: int | None = None) -> Quote | None:
        return next(iter(self.offers(kind, hardware_id, device_id)), None)


def find_price(price_id: str) -> StoredPrice | None:
    """Returns the price that has this public id, such as `hardware-12` or `device-3`."""
    if not (match := _PRICE_ID.fullmatch(price_id)):
        return None
    prices = Price.objects if match[1] == "hardware" else DevicePrice.objects
    return prices.filter(pk=match[2]).first()


def public_id(price: StoredPrice) -> str:
    return f"{'hardware' if isinstance(price, Price) else 'device'}-{price.pk}"


def device_of(price: StoredPrice) -> Device | None:
    return price.device if isinstance(price, DevicePrice) else None


def name_device(device: Device) -> str:
    """Names a device by what is public, which its own name and its fingerprint are not."""
    return f"{device.owner}’s device {device.pk}"


@dataclass(frozen=True)
class ListedPrice:
    price: StoredPrice
    quote: Quote
    status: Status
    # Whole sentences that say why it has this status.
    explanation: str

    @property
    def id(self) -> str:
        return public_id(self.price)

    @property
    def device(self) -> Device | None:
        return device_of(self.price)

    @property
    def amount(self) -> str:
        return describe_amount(self.quote)

    @property
    def name(self) -> str:
        if self.device:
            return f"Only {name_device(self.device)}"
        return self.quote.offer_name or "Unnamed offer"

    @property
    def is_latest(self) -> bool:
        """Whether this is the price that its offer has now."""
        return self.status not in ("replaced", "withdrawn")


class PriceList:
    """Every price of some hardware and of its devices, with those in use first."""

    def __init__(self, hardware: Hardware, *, include_private: bool = False) -> None:
        self._hardware, self._today = hardware, timezone.localdate()
        included = _privacy_filter(include_private)
        of_devices = DevicePrice.objects.filter(included, device__hardware=hardware)
        prices: list[StoredPrice] = [*of_devices.select_related("device__owner")]
        prices += hardware.prices.filter(included)
        self.prices: list[ListedPrice] = []
        self._live: dict[tuple[str, Device | None], list[tuple[StoredPrice, Quote]]]
        self._live = defaultdict(list)
        for price in prices:
            if price.withdrawn_reason:
                withdrawn = ListedPrice(price, price.quote, "withdrawn", price.withdrawn_reason)
                self.prices.append(withdrawn)
            else:
                self._live[price.kind, device_of(price)].append((price, price.quote))
        self._current = {
            key: current_quotes((quote for _, quote in live), live[0][1].kind, self._today)
            for key, live in self._live.items()
        }
        for kind, device in self._live:
            self.prices += self._explain_prices(kind, device)
        self.prices.sort(key=_display_order)

    @classmethod
    def containing(cls, price: StoredPrice) -> "PriceList":
        """Returns the list that compares this price with those that it competes against."""
        return cls(price.hardware, include_private=price.is_private)

    def _applying(self, kind: str, device: Device | None) -> list[Quote]:
        """Returns the offers that the chart and the plan choose from, cheapest first."""
        of_device = self._current.get((kind, device), []) if device else []
        return offers_for_device(of_device, self._current.get((kind, None), []))

    def _explain_prices(self, kind: str, device: Device | None) -> Iterator[ListedPrice]:
        live, applying = self._live[kind, device], self._applying(kind, device)
        latest = {quote.offer: quote for quote in latest_quotes(quote for _, quote in live)}
        cheapest_for_one = cheapest_offer(applying, copies=1, units_per_copy=1)
        for price, quote in live:
            status: Status
            if (later := latest[quote.offer]) is not quote:
                status = "replaced"
                why = f"This offer has a later price: {describe_amount(later)} on {later.date}."
            elif quote is applying[0]:
                status, why = self._explain_cheapest(kind, device)
            elif quote is cheapest_for_one:
                status, why = "in_use", _FOR_ONE_UNIT
            elif any(quote is other for other in applying):
                status, why = "dearer", _compare_with_cheapest(quote, applying[0])
            elif quote in self._current[kind, device]:
                status, why = "stand_in", "It is an assumption, and a real price is known."
            else:
                status, why = "out_of_date", "It is over a year old, and a newer price is known."
            yield ListedPrice(price, quote, status, why)

    def _explain_cheapest(self, kind: str, device: Device | None) -> tuple[Status, str]:
        if device and self._applying(kind, device)[0].assumed:
            return "in_use", "It stands in until a real price is known."
        if device:
            return "in_use", "A device’s own price comes before its hardware’s."
        offers = self._applying(kind, None)
        why = "It is the cheapest current offer per unit."
        if len(offers) == 1:
            why = "It is the only current offer."
        overriding = {
            other: own
            for of_kind, other in self._live
            if other
            and of_kind == kind
            and (own := self._applying(kind, other)[0]) is not offers[0]
        }
        if not overriding:
            return "in_use", why
        if len(overriding) > 1:
            why += f" But {len(overriding)} devices have their own prices, which they keep"
            why += " until those are withdrawn."
        else:
            ((other, own),) = overriding.items()
            why += f" But {name_device(other)} has its own price, {describe_amount(own)},"
            why += " which it keeps until that is withdrawn."
        applies_to_a_result = self._hardware.series_set.exclude(device__in=overriding).exists()
        return "in_use" if applies_to_a_result else "overridden", why

    def entry_for(self, price: StoredPrice) -> ListedPrice:
        return next(listed for listed in self.prices if listed.price == price)

    def summarize(self, price: StoredPrice) -> str:
        """Says which price is in use after this one was entered or withdrawn, and why."""
        entry, sentences = self.entry_for(price), []
        if entry.status not in ("in_use", "overridden", "withdrawn"):
            sentences += [f"{entry.amount} is not used.", entry.explanation]
        applying = self._applying(price.kind, entry.device)
        if not applying:
            return "No other price of this kind is known for this hardware."
        used = next(listed for listed in self.prices if listed.quote is applying[0])
        subject = "The price in use"
        if used.device:
            subject += f" for {name_device(used.device)}"
        elif used.status == "overridden":
            subject = "The hardware’s price"
        sentences += [f"{subject} is {describe_quote(used.quote)}.", used.explanation]
        for_one = cheapest_offer(applying, copies=1, units_per_copy=1)
        if for_one is not used.quote:
            sentences.append(f"Where one unit is enough, {describe_quote(for_one)} is used.")
        return " ".join(sentences)


def visible_prices(hardware: Hardware, role: Role) -> list[ListedPrice]:
    """Lists the prices that a role may see. A public price has the same status for every role."""
    prices = PriceList(hardware).prices
    if role.sees_private:
        everything = PriceList(hardware, include_private=True).prices
        prices += [listed for listed in everything if listed.price.is_private]
    return sorted(prices, key=_display_order)


def _compare_with_cheapest(quote: Quote, cheapest: Quote) -> str:
    extra_percent = (quote.usd_per_unit / cheapest.usd_per_unit - 1) * 100
    if extra_percent < 0.01:
        return "It costs about the same per unit as the cheapest offer."
    return f"It costs {figure(extra_percent, 2)}% more per unit than the cheapest offer."


def _display_order(listed: ListedPrice) -> tuple[float, ...]:
    if listed.is_latest:
        return 0, get_args(Status).index(listed.status), listed.quote.usd_per_unit
    return 1, -listed.quote.date.toordinal(), -listed.price.pk


def warn_of_device_prices(prices: Iterable[Price]) -> list[str]:
    """Names the hardware for which some device keeps its own price in spite of these."""
    priced = {(price.hardware_id, price.kind) for price in prices}
    own = DevicePrice.objects.filter(withdrawn_reason="", assumed=False).order_by()
    found = own.values_list("device__hardware", "device__hardware__name", "kind").distinct()
    return [
        f"A device of {name} has its own {kind} price, and keeps it until that is withdrawn"
        for hardware_id, name, kind in sorted(found)
        if (hardware_id, kind) in priced
    ]
