"""Finds the price that applies to a device or its hardware, and says why others do not."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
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

# `pricing=any` means these. A spot instance can be interrupted, so it must be chosen separately.
PRICINGS: tuple[Pricing, ...] = ("rent", "own")
_PRICE_ID = re.compile(r"(hardware|device)-([0-9]{1,18})")
_CHEAPEST_FOR_ONE_UNIT = (
    "It is the cheapest way to get one unit, so it applies where no more are needed."
)

StoredPrice = Price | DevicePrice
PriceStatus = Literal[
    "in_use", "overridden", "dearer", "stand_in", "out_of_date", "replaced", "withdrawn"
]


def _privacy_filter(include_private: bool) -> Q:
    """Returns a condition that leaves out private prices, unless they are wanted."""
    return Q() if include_private else Q(is_private=False)


def _group_current_quotes(
    quotes: Iterable[tuple[int, Quote]],
) -> dict[tuple[int | None, Pricing], list[Quote]]:
    """Groups quotes by hardware or device id and by kind, and keeps the current ones of each."""
    grouped: dict[tuple[int | None, Pricing], list[Quote]] = defaultdict(list)
    for key, quote in quotes:
        grouped[key, quote.kind].append(quote)
    today = timezone.localdate()
    return {
        (key, kind): current_quotes(group, kind, today) for (key, kind), group in grouped.items()
    }


class PriceBook:
    """Looks up the current prices of a set of hardware, which it reads in two queries.

    Include private prices only for a private model. A public model's costs must not depend on who
    asks, because a member's snapshot of them is public.
    """

    def __init__(self, hardware_ids: Iterable[int], *, include_private: bool = False) -> None:
        ids = set(hardware_ids)
        usable = Q(withdrawn_reason="") & _privacy_filter(include_private)
        prices = Price.objects.filter(usable, hardware__in=ids)
        device_prices = DevicePrice.objects.filter(usable, device__hardware__in=ids)
        self._by_hardware = _group_current_quotes(
            (price.hardware_id, price.quote) for price in prices
        )
        self._by_device = _group_current_quotes(
            (price.device_id, price.quote) for price in device_prices
        )

    def offers(self, kind: Pricing, hardware_id: int, device_id: int | None = None) -> list[Quote]:
        """Returns the offers that apply, cheapest per unit first."""
        of_device = self._by_device.get((device_id, kind), [])
        return offers_for_device(of_device, self._by_hardware.get((hardware_id, kind), []))

    def quote(self, kind: Pricing, hardware_id: int, device_id: int | None = None) -> Quote | None:
        """Returns the offer that is cheapest per unit, or None if no price is known."""
        return next(iter(self.offers(kind, hardware_id, device_id)), None)


def find_price(price_id: str) -> StoredPrice | None:
    """Returns the price that has this public id, such as `hardware-12` or `device-3`."""
    if not (match := _PRICE_ID.fullmatch(price_id)):
        return None
    prices = Price.objects if match[1] == "hardware" else DevicePrice.objects
    return prices.filter(pk=match[2]).first()


def public_id(price: StoredPrice) -> str:
    """Returns the id by which pages and the API refer to a price, such as `hardware-12`."""
    return f"{'hardware' if isinstance(price, Price) else 'device'}-{price.pk}"


def device_of(price: StoredPrice) -> Device | None:
    """Returns the device that a price is for, or None if it is for all of the hardware."""
    return price.device if isinstance(price, DevicePrice) else None


def describe_device(device: Device) -> str:
    """Names a device by its owner and id, because its own name and fingerprint are not public."""
    return f"{device.owner}’s device {device.pk}"


@dataclass(frozen=True)
class ListedPrice:
    """A price as it is listed on a hardware's page, with whether it is in use and why."""

    price: StoredPrice
    quote: Quote
    status: PriceStatus
    # This says, in whole sentences, why the price has its status.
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
            return f"Only {describe_device(self.device)}"
        return self.quote.offer_name or "Unnamed offer"

    @property
    def is_latest(self) -> bool:
        """Returns whether this is its offer's latest price."""
        return self.status not in ("replaced", "withdrawn")


class PriceList:
    """Lists and explains every price of some hardware and its devices, with those in use first."""

    def __init__(self, hardware: Hardware, *, include_private: bool = False) -> None:
        self._hardware, self._today = hardware, timezone.localdate()
        privacy_filter = _privacy_filter(include_private)
        of_devices = DevicePrice.objects.filter(privacy_filter, device__hardware=hardware)
        prices: list[StoredPrice] = [*of_devices.select_related("device__owner")]
        prices += hardware.prices.filter(privacy_filter)
        self.prices: list[ListedPrice] = []
        # This and `_current` are keyed by kind and device, with None for the hardware's prices.
        self._not_withdrawn: dict[tuple[str, Device | None], list[tuple[StoredPrice, Quote]]]
        self._not_withdrawn = defaultdict(list)
        for price in prices:
            if price.withdrawn_reason:
                withdrawn = ListedPrice(price, price.quote, "withdrawn", price.withdrawn_reason)
                self.prices.append(withdrawn)
            else:
                self._not_withdrawn[price.kind, device_of(price)].append((price, price.quote))
        self._current = {
            key: current_quotes((quote for _, quote in group), group[0][1].kind, self._today)
            for key, group in self._not_withdrawn.items()
        }
        for kind, device in self._not_withdrawn:
            self.prices += self._explain_prices(kind, device)
        self.prices.sort(key=_display_order)

    @classmethod
    def containing(cls, price: StoredPrice) -> "PriceList":
        """Returns the list in which this price is compared with its alternatives."""
        return cls(price.hardware, include_private=price.is_private)

    def _applicable_offers(self, kind: str, device: Device | None) -> list[Quote]:
        """Returns the offers that the chart and the plan choose from, cheapest first."""
        of_device = self._current.get((kind, device), []) if device else []
        return offers_for_device(of_device, self._current.get((kind, None), []))

    def _explain_prices(self, kind: str, device: Device | None) -> Iterator[ListedPrice]:
        """Yields the prices of one kind for a device, or for the hardware, each with its status."""
        prices = self._not_withdrawn[kind, device]
        applicable = self._applicable_offers(kind, device)
        latest = {quote.offer: quote for quote in latest_quotes(quote for _, quote in prices)}
        cheapest_for_one = cheapest_offer(applicable, copies=1, units_per_copy=1)
        for price, quote in prices:
            status: PriceStatus
            if (later := latest[quote.offer]) is not quote:
                status = "replaced"
                explanation = (
                    f"This offer has a later price: {describe_amount(later)} on {later.date}."
                )
            elif quote is applicable[0]:
                status, explanation = self._explain_cheapest(kind, device)
            elif quote is cheapest_for_one:
                status, explanation = "in_use", _CHEAPEST_FOR_ONE_UNIT
            elif any(quote is other for other in applicable):
                status, explanation = "dearer", _compare_with_cheapest(quote, applicable[0])
            elif quote in self._current[kind, device]:
                status, explanation = "stand_in", "It is an assumption, and a real price is known."
            else:
                status = "out_of_date"
                explanation = "It is over a year old, and a newer price is known."
            yield ListedPrice(price, quote, status, explanation)

    def _explain_cheapest(self, kind: str, device: Device | None) -> tuple[PriceStatus, str]:
        """Returns the status and explanation of the offer that is cheapest per unit."""
        if device and self._applicable_offers(kind, device)[0].assumed:
            return "in_use", "This assumption is used until a real price is known."
        if device:
            return "in_use", "A device’s own price overrides its hardware’s."
        offers = self._applicable_offers(kind, None)
        explanation = "It is the cheapest current offer per unit."
        if len(offers) == 1:
            explanation = "It is the only current offer."
        quote_by_device = {
            other_device: self._applicable_offers(kind, other_device)[0]
            for other_kind, other_device in self._not_withdrawn
            if other_device and other_kind == kind
        }
        overrides = {
            other_device: own_quote
            for other_device, own_quote in quote_by_device.items()
            if own_quote is not offers[0]
        }
        if not overrides:
            return "in_use", explanation
        if len(overrides) > 1:
            explanation += (
                f" But {len(overrides)} devices have their own prices, which they keep"
                " until those are withdrawn."
            )
        else:
            ((other_device, own_quote),) = overrides.items()
            explanation += (
                f" But {describe_device(other_device)} has its own price,"
                f" {describe_amount(own_quote)}, which it keeps until that is withdrawn."
            )
        applies_to_a_result = self._hardware.series_set.exclude(device__in=overrides).exists()
        return "in_use" if applies_to_a_result else "overridden", explanation

    def entry_for(self, price: StoredPrice) -> ListedPrice:
        return next(listed for listed in self.prices if listed.price == price)

    def summarize(self, price: StoredPrice) -> str:
        """Says which price is in use after this one was entered or withdrawn, and why."""
        entry, sentences = self.entry_for(price), []
        if entry.status not in ("in_use", "overridden", "withdrawn"):
            sentences += [f"{entry.amount} is not used.", entry.explanation]
        applicable = self._applicable_offers(price.kind, entry.device)
        if not applicable:
            return "No other price of this kind is known for this hardware."
        used = next(listed for listed in self.prices if listed.quote is applicable[0])
        subject = "The price in use"
        if used.device:
            subject += f" for {describe_device(used.device)}"
        elif used.status == "overridden":
            subject = "The hardware’s price"
        if price.is_private:
            subject = f"For private models, {subject[0].lower()}{subject[1:]}"
        sentences += [f"{subject} is {describe_quote(used.quote)}.", used.explanation]
        cheapest_for_one = cheapest_offer(applicable, copies=1, units_per_copy=1)
        if cheapest_for_one is not used.quote:
            sentences.append(
                f"Where one unit is enough, {describe_quote(cheapest_for_one)} is used."
            )
        return " ".join(sentences)


def visible_prices(hardware: Hardware, role: Role) -> list[ListedPrice]:
    """Lists the prices that a role may see. A public price has the same status for every role."""
    prices = PriceList(hardware).prices
    if role.sees_private:
        all_prices = PriceList(hardware, include_private=True).prices
        if private_prices := [listed for listed in all_prices if listed.price.is_private]:
            for_private = {listed.id for listed in all_prices if listed.status == "in_use"}
            prices = [_say_which_models(listed, for_private) for listed in prices + private_prices]
    return sorted(prices, key=_display_order)


def _say_which_models(listed: ListedPrice, ids_for_private_models: set[str]) -> ListedPrice:
    """Adds to the explanation of a price in use whether public or private models use it."""
    if listed.status != "in_use":
        return listed
    if listed.price.is_private:
        models = "private models only"
    elif listed.id in ids_for_private_models:
        models = "both public and private models"
    else:
        models = "public models only, which ignore private prices"
    return replace(listed, explanation=f"It is used for {models}. {listed.explanation}")


def _compare_with_cheapest(quote: Quote, cheapest: Quote) -> str:
    extra_percent = (quote.usd_per_unit / cheapest.usd_per_unit - 1) * 100
    if extra_percent < 0.01:
        return "It costs about the same per unit as the cheapest offer."
    return f"It costs {figure(extra_percent, 2)}% more per unit than the cheapest offer."


def _display_order(listed: ListedPrice) -> tuple[float, ...]:
    """Returns a sort key: latest prices by status and cost, then earlier ones, newest first."""
    if listed.is_latest:
        return 0, get_args(PriceStatus).index(listed.status), listed.quote.usd_per_unit
    return 1, -listed.quote.date.toordinal(), -listed.price.pk


def device_price_warnings(prices: Iterable[Price]) -> list[str]:
    """Returns a warning for each hardware on which a device's own price overrides these prices."""
    priced = {(price.hardware_id, price.kind) for price in prices}
    device_prices = DevicePrice.objects.filter(withdrawn_reason="", assumed=False).order_by()
    overrides = device_prices.values_list(
        "device__hardware", "device__hardware__name", "kind"
    ).distinct()
    return [
        f"A device of {name} has its own {kind} price, and keeps it until that is withdrawn"
        for hardware_id, name, kind in sorted(overrides)
        if (hardware_id, kind) in priced
    ]
