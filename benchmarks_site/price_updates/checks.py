"""Finds the prices that are contradicted by their own feed, or by another.

Picks the few prices that are worth storing out of the thousands that feeds list.
"""

import datetime
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from statistics import median
from typing import NamedTuple

from django.conf import settings

from benchmarks_site.catalog.lookup import find_all, private_aliases
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.price_updates.feeds import Feed, Listing
from benchmarks_site.price_updates.report import Objection, Reason

# Feeds round differently, and some leave out a local SSD.
AGREEING_RATIO = 1.05
CONTRADICTING_RATIO = 1.25
# Regions differ by up to about this much. A Windows licence doubles a CPU instance's price.
PEER_RATIO = 1.8
# Two dates further apart than this may have a real change of price between them.
SAME_TIME = datetime.timedelta(days=7)
# No provider's list price moves this far in so short a time.
JUMP_RATIO, JUMP_TIME = 3, datetime.timedelta(days=180)
# Other clouds' spot prices can reach the on-demand price, but GCP's are always far below it.
_GCP_MAX_SPOT_SHARE = 0.9
# Comparing every price with all of a long list would take quadratic time.
_MAX_PEERS = 200


@dataclass(eq=False)
class Candidate:
    """A listing on its way to being stored."""

    feed: Feed
    listing: Listing
    objection: Objection | None = None

    @property
    def usd(self) -> float:
        return round(self.listing.usd_per_hour, 6)

    @property
    def date(self) -> datetime.date:
        assert self.feed.date, "sources.py dates every feed"
        return self.feed.date


def ratio(first: float, second: float) -> float:
    return max(first, second) / min(first, second)


def _are_simultaneous(first: Candidate, second: Candidate) -> bool:
    are_dated = not (first.feed.is_date_assumed or second.feed.is_date_assumed)
    return first.feed is second.feed or (are_dated and abs(first.date - second.date) <= SAME_TIME)


def _spot_objection(rent: Candidate, spot: Candidate) -> Objection | None:
    figures: list[tuple[Reason, float | None, float | None]] = [
        ("gpu_spot", rent.listing.gpus_usd_per_hour, spot.listing.gpus_usd_per_hour),
        ("spot", rent.usd, spot.usd),
    ]
    max_share = _GCP_MAX_SPOT_SHARE if rent.listing.provider == "GCP" else 1.001
    for reason, rent_usd, spot_usd in figures:
        if rent_usd and spot_usd and spot_usd > max_share * rent_usd:
            return Objection(reason, (rent_usd, spot_usd))
    return None


def _spot_pairs(offer: Sequence[Candidate]) -> Iterator[tuple[Candidate, Candidate]]:
    """Pairs a feed's two prices. A feed of spot prices alone is paired with the other feeds."""
    for rent, spot in permutations(offer, 2):
        if (rent.listing.kind, spot.listing.kind) == ("rent", "spot"):
            has_own_pair = (spot.listing.offer, "rent") in spot.feed.listings
            if rent.feed is spot.feed or (not has_own_pair and _are_simultaneous(rent, spot)):
                yield rent, spot


def _check_same_mistake(family: Sequence[Candidate], confirmed: set[Candidate]) -> None:
    """A feed that misprices a GPU does so in many regions, but only some spot prices reveal it."""
    wrong = [one for one in family if one.objection and one.objection.reason == "gpu_spot"]
    for candidate in family:
        for other in wrong[:_MAX_PEERS]:
            is_alike = ratio(candidate.usd, other.usd) <= CONTRADICTING_RATIO
            if is_alike and not candidate.objection and candidate not in confirmed:
                candidate.objection = Objection("same_mistake", (other.usd,), other.listing.region)


def _check_peers(family: Sequence[Candidate], confirmed: set[Candidate]) -> None:
    """Compares each price with the same feed's other regions, and other sizes of a CPU series."""
    per_vcpu = {one: one.usd / one.listing.machine.vcpus for one in family[:_MAX_PEERS]}
    for candidate in family:
        others = [usd for other, usd in per_vcpu.items() if other is not candidate]
        if others and candidate not in confirmed:
            expected_usd = median(others) * candidate.listing.machine.vcpus
            if ratio(candidate.usd, expected_usd) > PEER_RATIO:
                candidate.objection = Objection("peers", (expected_usd,))


def _contradicts(other: Candidate, candidate: Candidate) -> bool:
    apart = ratio(candidate.usd, other.usd)
    if candidate.feed.is_date_assumed or _are_simultaneous(candidate, other):
        return apart > CONTRADICTING_RATIO
    is_soon = abs(candidate.date - other.date) <= JUMP_TIME
    return is_soon and not other.feed.is_date_assumed and apart > JUMP_RATIO


def check_feeds(feeds: Sequence[Feed]) -> list[Candidate]:
    """Returns every listing, with an objection to each one that can't be trusted."""
    candidates = [Candidate(feed, one) for feed in feeds for one in feed.listings.values()]
    offers, families = defaultdict(list), defaultdict(list)
    for one in candidates:
        provider, instance, _, machine = one.listing.offer
        offers[one.listing.offer].append(one)
        if one.listing.kind == "rent":
            families[id(one.feed), provider, machine.series or (instance, machine)].append(one)
    # Spot prices differ from hour to hour and from zone to zone, so they are not compared.
    rivals = [
        pair
        for offer in offers.values()
        for pair in permutations((one for one in offer if one.listing.kind == "rent"), 2)
    ]
    # Two copies of one feed share its mistakes.
    confirmed = {
        one
        for one, other in rivals
        if one.feed.format != other.feed.format and ratio(one.usd, other.usd) <= AGREEING_RATIO
    }

    for offer in offers.values():
        for rent, spot in _spot_pairs(offer):
            spot.objection = spot.objection or _spot_objection(rent, spot)
            # Without a second source, either of the two could be the wrong one.
            if rent not in confirmed:
                rent.objection = rent.objection or _spot_objection(rent, spot)
    for family in families.values():
        _check_same_mistake(family, confirmed)
        _check_peers([one for one in family if not one.objection], confirmed)
    # A price that is held back already is no evidence against another.
    for one, other in [pair for pair in rivals if not (pair[0].objection or pair[1].objection)]:
        if _contradicts(other, one) and one not in confirmed:
            one.objection = Objection("other_source", (other.usd,), other.feed.name)
    return candidates


# The small clouds have few regions, and mostly one price in all of them.
_PROVIDERS_WITH_REGIONS = {"AWS", "Azure", "GCP"}
_ROUNDING_RATIO = 1.001


class PriceGroup(NamedTuple):
    """One provider's offers of one hardware. A newer feed replaces all of them together."""

    hardware_id: int
    kind: str
    provider: str
    is_private: bool


def is_in_chosen_region(candidate: Candidate) -> bool:
    listing = candidate.listing
    return listing.provider not in _PROVIDERS_WITH_REGIONS or (
        listing.region.lower() in settings.PRICE_REGIONS
    )


def group_candidates(candidates: Sequence[Candidate]) -> dict[PriceGroup, list[Candidate]]:
    """Groups the candidates that the site has a use for. Their feeds count the others."""
    hardware = find_all(Hardware, (one.listing.machine.hardware for one in candidates))
    private_names = private_aliases(hardware)
    groups = defaultdict(list)
    for one in candidates:
        entry = hardware.get(one.listing.machine.hardware)
        if not is_in_chosen_region(one):
            one.feed.left_out["region"] += 1
        elif entry is None:
            one.feed.left_out["not_in_catalogue"] += 1
        else:
            provider = one.listing.provider.casefold()
            is_private = one.listing.machine.hardware in private_names
            groups[PriceGroup(entry.pk, one.listing.kind, provider, is_private)].append(one)
    return dict(groups)


def cheapest_sizes(group: Iterable[Candidate]) -> list[Candidate]:
    """Returns the cheapest offer of each size, from the newest feed that has a sound price.

    A size is dropped if several smaller instances give the same GPUs for no more.
    """
    sound = [one for one in group if not one.objection]
    sound = [one for one in sound if not one.feed.is_date_assumed] or sound
    newest = max((one.date for one in sound), default=None)
    chosen: dict[int, Candidate] = {}
    for one in sorted(sound, key=_order):
        units = one.listing.machine.units
        is_needless = any(
            units % size == 0 and kept.usd * units / size <= one.usd * _ROUNDING_RATIO
            for size, kept in chosen.items()
        )
        if one.date == newest and not is_needless:
            chosen[units] = one
    return list(chosen.values())


def _order(one: Candidate) -> tuple[int, float, str, str]:
    return one.listing.machine.units, one.usd, one.listing.region, one.listing.instance
