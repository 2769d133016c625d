"""Chooses which of the thousands of prices in the feeds are worth storing.

A price is held back if its own feed or another one contradicts it. Of the rest, only the cheapest
offer of each size is kept.
"""

import datetime
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from statistics import median
from typing import NamedTuple

from django.conf import settings

from benchmarks_site.catalog.lookup import find_entries, private_aliases
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.price_updates.feeds import Feed, Listing
from benchmarks_site.price_updates.report import HoldCode, HoldReason

# Feeds round differently, and some leave out a local SSD.
AGREEING_RATIO = 1.05
CONTRADICTING_RATIO = 1.25
# Regions differ by up to about this ratio. A Windows licence doubles a CPU instance's price.
PEER_RATIO = 1.8
# Two dates further apart than this may have a real change of price between them.
SIMULTANEOUS_WINDOW = datetime.timedelta(days=7)
# No provider's list price moves this far in so short a time.
JUMP_RATIO, JUMP_WINDOW = 3, datetime.timedelta(days=180)
# Other clouds' spot prices can reach the on-demand price, but GCP's are always far below it.
_GCP_MAX_SPOT_SHARE = 0.9
# Comparing every price with all of a long list would take quadratic time.
_MAX_PEERS = 200

# The small clouds have few regions, and mostly one price in all of them.
_PROVIDERS_WITH_REGIONS = {"AWS", "Azure", "GCP"}
_ROUNDING_RATIO = 1.001


@dataclass(eq=False)
class CandidatePrice:
    """Holds a listing that may be stored, with the reason to hold it back if there is one."""

    feed: Feed
    listing: Listing
    hold_reason: HoldReason | None = None

    @property
    def usd(self) -> float:
        return round(self.listing.usd_per_hour, 6)

    @property
    def date(self) -> datetime.date:
        assert self.feed.date, "sources.py dates every feed"
        return self.feed.date


def ratio(first: float, second: float) -> float:
    """Returns the larger number divided by the smaller."""
    return max(first, second) / min(first, second)


def _are_simultaneous(first: CandidatePrice, second: CandidatePrice) -> bool:
    are_dated = not (first.feed.is_date_assumed or second.feed.is_date_assumed)
    return first.feed is second.feed or (
        are_dated and abs(first.date - second.date) <= SIMULTANEOUS_WINDOW
    )


def _spot_conflict(rent: CandidatePrice, spot: CandidatePrice) -> HoldReason | None:
    """Returns a reason to hold back if the spot price is too high for the on-demand price."""
    figures: list[tuple[HoldCode, float | None, float | None]] = [
        ("gpu_spot", rent.listing.gpus_usd_per_hour, spot.listing.gpus_usd_per_hour),
        ("spot", rent.usd, spot.usd),
    ]
    max_share = _GCP_MAX_SPOT_SHARE if rent.listing.provider == "GCP" else 1.001
    for reason, rent_usd, spot_usd in figures:
        if rent_usd and spot_usd and spot_usd > max_share * rent_usd:
            return HoldReason(reason, (rent_usd, spot_usd))
    return None


def _spot_pairs(offer: Sequence[CandidatePrice]) -> Iterator[tuple[CandidatePrice, CandidatePrice]]:
    """Pairs each spot price with its feed's on-demand price, or else with other feeds'."""
    for rent, spot in permutations(offer, 2):
        if (rent.listing.kind, spot.listing.kind) == ("rent", "spot"):
            has_own_pair = (spot.listing.offer, "rent") in spot.feed.listings
            if rent.feed is spot.feed or (not has_own_pair and _are_simultaneous(rent, spot)):
                yield rent, spot


def _check_same_mistake(family: Sequence[CandidatePrice], confirmed: set[CandidatePrice]) -> None:
    """Holds back prices that are close to a GPU price already known to be wrong.

    A feed that misprices a GPU does so in many regions, but only some spot prices reveal it.
    """
    wrong = [
        candidate
        for candidate in family
        if candidate.hold_reason and candidate.hold_reason.reason == "gpu_spot"
    ]
    for candidate in family:
        for other in wrong[:_MAX_PEERS]:
            is_alike = ratio(candidate.usd, other.usd) <= CONTRADICTING_RATIO
            if is_alike and not candidate.hold_reason and candidate not in confirmed:
                candidate.hold_reason = HoldReason(
                    "same_mistake", (other.usd,), other.listing.region
                )


def _check_peers(family: Sequence[CandidatePrice], confirmed: set[CandidatePrice]) -> None:
    """Compares each price with the same feed's other regions, and other sizes of a CPU series."""
    per_vcpu = {
        candidate: candidate.usd / candidate.listing.machine.vcpus
        for candidate in family[:_MAX_PEERS]
    }
    for candidate in family:
        others = [usd for other, usd in per_vcpu.items() if other is not candidate]
        if others and candidate not in confirmed:
            expected_usd = median(others) * candidate.listing.machine.vcpus
            if ratio(candidate.usd, expected_usd) > PEER_RATIO:
                candidate.hold_reason = HoldReason("peers", (expected_usd,))


def _contradicts(other: CandidatePrice, candidate: CandidatePrice) -> bool:
    apart = ratio(candidate.usd, other.usd)
    if candidate.feed.is_date_assumed or _are_simultaneous(candidate, other):
        return apart > CONTRADICTING_RATIO
    is_soon = abs(candidate.date - other.date) <= JUMP_WINDOW
    return is_soon and not other.feed.is_date_assumed and apart > JUMP_RATIO


def check_feeds(feeds: Sequence[Feed]) -> list[CandidatePrice]:
    """Returns every listing as a candidate, with a hold reason on those that can't be trusted."""
    candidates = [
        CandidatePrice(feed, listing) for feed in feeds for listing in feed.listings.values()
    ]
    offers, families = defaultdict(list), defaultdict(list)
    for candidate in candidates:
        provider, instance, _, machine = candidate.listing.offer
        offers[candidate.listing.offer].append(candidate)
        if candidate.listing.kind == "rent":
            family_key = id(candidate.feed), provider, machine.series or (instance, machine)
            families[family_key].append(candidate)
    # Spot prices differ from hour to hour and from zone to zone, so they are not compared.
    same_offer_pairs = [
        pair
        for offer in offers.values()
        for pair in permutations(
            (candidate for candidate in offer if candidate.listing.kind == "rent"), 2
        )
    ]
    # Two copies of one feed share its mistakes.
    confirmed = {
        candidate
        for candidate, other in same_offer_pairs
        if candidate.feed.format != other.feed.format
        and ratio(candidate.usd, other.usd) <= AGREEING_RATIO
    }

    for offer in offers.values():
        for rent, spot in _spot_pairs(offer):
            spot.hold_reason = spot.hold_reason or _spot_conflict(rent, spot)
            # Without a second source, either of the two could be the wrong one.
            if rent not in confirmed:
                rent.hold_reason = rent.hold_reason or _spot_conflict(rent, spot)
    for family in families.values():
        _check_same_mistake(family, confirmed)
        _check_peers([candidate for candidate in family if not candidate.hold_reason], confirmed)
    # A price that is held back already is no evidence against another.
    trusted_pairs = [
        pair for pair in same_offer_pairs if not (pair[0].hold_reason or pair[1].hold_reason)
    ]
    for candidate, other in trusted_pairs:
        if _contradicts(other, candidate) and candidate not in confirmed:
            candidate.hold_reason = HoldReason("other_source", (other.usd,), other.feed.name)
    return candidates


class PriceGroup(NamedTuple):
    """Identifies one provider's offers of one hardware, which a newer feed replaces together."""

    hardware_id: int
    kind: str
    provider: str
    is_private: bool


def is_in_chosen_region(candidate: CandidatePrice) -> bool:
    listing = candidate.listing
    return listing.provider not in _PROVIDERS_WITH_REGIONS or (
        listing.region.lower() in settings.PRICE_REGIONS
    )


def group_candidates(
    candidates: Sequence[CandidatePrice],
) -> dict[PriceGroup, list[CandidatePrice]]:
    """Groups the candidates that the site can use, and counts the others in their feeds."""
    hardware = find_entries(
        Hardware, (candidate.listing.machine.hardware for candidate in candidates)
    )
    private_names = private_aliases(hardware)
    groups = defaultdict(list)
    for candidate in candidates:
        entry = hardware.get(candidate.listing.machine.hardware)
        if not is_in_chosen_region(candidate):
            candidate.feed.left_out["region"] += 1
        elif entry is None:
            candidate.feed.left_out["not_in_catalogue"] += 1
        else:
            provider = candidate.listing.provider.casefold()
            is_private = candidate.listing.machine.hardware in private_names
            key = PriceGroup(entry.pk, candidate.listing.kind, provider, is_private)
            groups[key].append(candidate)
    return dict(groups)


def cheapest_sizes(group: Iterable[CandidatePrice]) -> list[CandidatePrice]:
    """Returns the cheapest offer of each size, from the newest feed that has a trusted price.

    A size is dropped if several smaller instances give the same GPUs for no more.
    """
    trusted = [candidate for candidate in group if not candidate.hold_reason]
    trusted = [candidate for candidate in trusted if not candidate.feed.is_date_assumed] or trusted
    newest = max((candidate.date for candidate in trusted), default=None)
    chosen: dict[int, CandidatePrice] = {}
    for candidate in sorted(trusted, key=_size_then_price):
        units = candidate.listing.machine.units
        is_redundant = any(
            units % size == 0 and kept.usd * units / size <= candidate.usd * _ROUNDING_RATIO
            for size, kept in chosen.items()
        )
        if candidate.date == newest and not is_redundant:
            chosen[units] = candidate
    return list(chosen.values())


def _size_then_price(candidate: CandidatePrice) -> tuple[int, float, str, str]:
    return (
        candidate.listing.machine.units,
        candidate.usd,
        candidate.listing.region,
        candidate.listing.instance,
    )
