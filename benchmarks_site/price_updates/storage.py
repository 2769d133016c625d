"""Brings the stored prices into line with the feeds.

A refresh looks after the shipped rental prices and those that it added itself. It never changes a
price that a user added.
"""

import datetime
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchmarks_site.catalog.models import Price
from benchmarks_site.catalog.offers import OLD_AFTER_DAYS
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.price_updates.checks import (
    JUMP_RATIO,
    JUMP_TIME,
    Candidate,
    PriceGroup,
    cheapest_sizes,
    check_feeds,
    group_candidates,
    is_in_chosen_region,
    ratio,
)
from benchmarks_site.price_updates.feeds import Feed, RefreshError
from benchmarks_site.price_updates.models import FeedPrice, FeedSize
from benchmarks_site.price_updates.report import Objection, PriceLine, Report, SourceLine

MIN_SHARE_OF_LAST_SIZE = 0.7
# A price that staff withdrew stays away until the feed's figure has moved by more than this.
WITHDRAWN_RATIO = 1.2
# Spot prices change every day, so their whole history would grow without end.
ENDED_PRICES_KEPT = 5
# Below this many stored offers, losing most of them can be a real change.
_MIN_OFFERS_TO_JUDGE = 4
_YEAR = datetime.timedelta(days=OLD_AFTER_DAYS)
_REPLACED = "Replaced by a newer price from a price feed."
_GONE = "No longer listed in its price feed."
# These leave out some of a provider's hardware, so a price that they lack may still be on offer.
_PARTIAL_FORMATS = {"gcp-pricing", "gcp-table", "aws-on-demand", "aws-spot", "gpu-price-history"}


def _mark(price: Price) -> FeedPrice:
    """Returns what refreshes know of a price. For most shipped prices, that is not saved yet."""
    return getattr(price, "feed_price", None) or FeedPrice(price=price)


@dataclass
class StoredGroup:
    """The stored prices of one PriceGroup, in the order in which they were added."""

    managed: list[Price] = field(default_factory=list)
    own: list[Price] = field(default_factory=list)

    @property
    def active(self) -> list[Price]:
        return [price for price in self.managed if not price.withdrawn_reason]

    def known_until(self, *, counting_assumed: bool) -> datetime.date:
        """Returns the date of the newest feed that has been applied to this group."""
        dates = [p.date for p in self.active if counting_assumed or not _mark(p).is_date_assumed]
        ended = (_mark(price) for price in self.managed if not _mark(price).is_date_assumed)
        return max([*dates, *(m.ended_on for m in ended if m.ended_on)], default=datetime.date.min)

    def is_newer_than(self, feed: Feed) -> bool:
        assert feed.date
        dated_until = self.known_until(counting_assumed=False)
        if not feed.is_date_assumed:
            return dated_until > feed.date
        return (
            dated_until > feed.date - _YEAR or self.known_until(counting_assumed=True) > feed.date
        )

    def objection_to(self, one: Candidate) -> Objection | None:
        """Returns what the site's own records say against a new price."""
        listing, units = one.listing, one.listing.machine.units

        def comparable(prices: list[Price]) -> list[Price]:
            return [p for p in prices if p.units == units and one.date - p.date <= _YEAR]

        active = comparable(self.active)
        in_use_from = max((price.date for price in active), default=datetime.date.min)
        for price in comparable(self.own):
            is_same_offer = price.instance.casefold() == listing.instance.casefold()
            if is_same_offer and not price.withdrawn_reason and price.date >= in_use_from:
                return Objection("own_price", (price.usd,))
        for price in comparable(self.managed):
            # The region and the instance are ignored, or the next best would take its place.
            is_refused = price.withdrawn_reason and not _mark(price).ended_on
            is_alike = ratio(price.usd, one.usd) <= WITHDRAWN_RATIO
            if is_refused and is_alike and price.date > in_use_from:
                return Objection("withdrawn", (price.usd,))
        for price in active:
            is_comparable = listing.kind == "rent" and price.instance == listing.instance
            is_soon = one.date - price.date <= JUMP_TIME
            if is_comparable and is_soon and ratio(price.usd, one.usd) > JUMP_RATIO:
                return Objection("jump", (price.usd,))
        return None


def _stored_groups() -> dict[PriceGroup, StoredGroup]:
    groups: dict[PriceGroup, StoredGroup] = defaultdict(StoredGroup)
    for price in Price.objects.exclude(kind="own").select_related("feed_price", "hardware"):
        group = groups[
            PriceGroup(price.hardware_id, price.kind, price.provider.casefold(), price.is_private)
        ]
        is_managed = price.shipped or hasattr(price, "feed_price")
        (group.managed if is_managed else group.own).append(price)
    return groups


def _line(price: Price) -> PriceLine:
    offer = (price.provider, price.instance, price.region, price.units, price.kind)
    return PriceLine(price.hardware.name, *offer, price.usd, price.date)


def _end(price: Price, date: datetime.date, reason: str) -> None:
    """Withdraws a price, since the cheapest one in force would otherwise keep winning."""
    price.withdrawn_reason = reason
    price.save(update_fields=["withdrawn_reason"])
    mark = _mark(price)
    mark.ended_on = date
    mark.save()


def price_fields(one: Candidate) -> dict[str, object]:
    """Returns the fields of the Price that stores a candidate, apart from its hardware."""
    listing = one.listing
    assumed = "The source has no date, so this one is assumed." * one.feed.is_date_assumed
    return {
        "kind": listing.kind,
        "usd": one.usd,
        "provider": listing.provider,
        "source": one.feed.citation,
        "date": one.date,
        "instance": listing.instance,
        "region": listing.region,
        "units": listing.machine.units,
        "note": f"{listing.note} {assumed}".strip(),
    }


def _same_price(stored: StoredGroup, one: Candidate) -> Price | None:
    wanted = (one.listing.instance, one.listing.region, one.listing.machine.units, one.usd)
    same = (p for p in reversed(stored.active) if (p.instance, p.region, p.units, p.usd) == wanted)
    return next(same, None)


def _store(key: PriceGroup, one: Candidate, same: Price | None, report: Report) -> Price:
    """Adds a price, or renews the date of the same one. Returns the row that is now in force."""
    mark = {"feed_format": one.feed.format, "is_date_assumed": one.feed.is_date_assumed}
    if same and (
        one.feed.is_date_assumed or (same.date == one.date and not _mark(same).is_date_assumed)
    ):
        report.unchanged_count += 1
        return same
    # A shipped row must stay as it is in its table, or the next upgrade would add it again.
    if same and not same.shipped:
        Price.objects.filter(pk=same.pk).update(**price_fields(one))
        FeedPrice.objects.filter(price=same).update(**mark, ended_on=None)
        report.unchanged_count += 1
        return same
    price = Price.objects.create(
        hardware_id=key.hardware_id, is_private=key.is_private, **price_fields(one)
    )
    FeedPrice.objects.create(price=price, **mark)
    report.added.append(_line(price))
    return price


def _update_group(
    key: PriceGroup, stored: StoredGroup, candidates: list[Candidate], report: Report
) -> None:
    if not (chosen := cheapest_sizes(candidates)):
        return
    if stored.is_newer_than(chosen[0].feed):
        for one in chosen:
            is_same = _same_price(stored, one) is not None
            report.unchanged_count += is_same
            report.older_count += not is_same
        return
    in_force = set()
    for one in chosen:
        one.objection = stored.objection_to(one)
        if not one.objection:
            in_force.add(_store(key, one, _same_price(stored, one), report))
    # Where a size's new price is held back, its old one is the best that is known.
    date = chosen[0].date
    doubted = {
        one.listing.machine.units for one in candidates if one.objection and one.date >= date
    }
    doubted -= {price.units for price in in_force}
    for price in stored.active:
        if price not in in_force and price.units not in doubted:
            _end(price, date, _REPLACED)
            report.withdrawn.append(_line(price))


def _prune(stored: StoredGroup) -> None:
    ended = [p for p in stored.managed if p.withdrawn_reason and _mark(p).ended_on]
    for price in [price for price in ended if not price.shipped][:-ENDED_PRICES_KEPT]:
        price.delete()


def _shrunk(feed: Feed, how: str) -> str:
    return (
        f"{feed.name}: {how}, so it may be incomplete. If the feed has really shrunk, run "
        "`paretoboard update_prices --allow-shrunken` once."
    )


def _check_sizes(feeds: Sequence[Feed], is_download: bool) -> list[str]:
    """Records the feeds' sizes, and returns a message for each that has lost many prices."""
    failures = []
    dated = [(feed.date, feed) for feed in feeds if feed.date and not feed.is_date_assumed]
    # One provider's prices may come in a file for each region.
    sizes: dict[tuple[str, str], Counter[datetime.date]] = defaultdict(Counter)
    examples = {}
    for date, feed in dated:
        for listing in feed.listings.values():
            sizes[feed.format, listing.provider][date] += 1
            examples[feed.format, listing.provider, date] = feed
    for (feed_format, provider), counts in sizes.items():
        date, count = max(counts.items())
        last, _ = FeedSize.objects.get_or_create(
            feed_format=feed_format,
            provider=provider,
            is_download=is_download,
            defaults={"date": date, "price_count": count},
        )
        if date < last.date:
            continue
        if count < MIN_SHARE_OF_LAST_SIZE * last.price_count:
            how = f"it has {count} prices for {provider}, and had {last.price_count} last time"
            failures.append(_shrunk(examples[feed_format, provider, date], how))
        last.date, last.price_count = date, count
        last.save()
    return failures


def _end_unlisted(
    feed: Feed,
    stored: dict[PriceGroup, StoredGroup],
    listed: set[PriceGroup],
    is_download: bool,
    report: Report,
) -> list[str]:
    """Withdraws the offers that have left a feed. Returns a message if too many have."""
    assert feed.date
    # Only a download is known to be the whole feed, and so can rule out a shipped price.
    formats = {feed.format, *[""] * (is_download and feed.format not in _PARTIAL_FORMATS)}
    covered = {(one.kind, one.provider.casefold()) for one in feed.listings.values()}
    # Shipped prices from years ago are for hardware that these feeds need not have had.
    prices = [
        (key in listed, price)
        for key, group in stored.items()
        if (key.kind, key.provider) in covered and not group.is_newer_than(feed)
        for price in group.active
        if _mark(price).feed_format in formats
        and not (price.shipped and feed.date - price.date > _YEAR)
    ]
    gone = [price for is_listed, price in prices if not is_listed]
    for price in gone:
        _end(price, feed.date, _GONE)
        report.withdrawn.append(_line(price))
    if len(gone) >= _MIN_OFFERS_TO_JUDGE and 2 * len(gone) > len(prices):
        return [_shrunk(feed, f"it lacks {len(gone)} of the {len(prices)} offers that are stored")]
    return []


def apply_feeds(feeds: Sequence[Feed], *, is_download: bool, allow_shrunken: bool) -> Report:
    """Stores what the feeds say. If it raises RefreshError, nothing has changed."""
    report, candidates = Report(), check_feeds(feeds)
    with exclusive_transaction():
        failures = _check_sizes(feeds, is_download)
        groups, stored = group_candidates(candidates), _stored_groups()
        for feed in feeds:
            if not feed.is_date_assumed:
                failures += _end_unlisted(feed, stored, set(groups), is_download, report)
        if failures and not allow_shrunken:
            raise RefreshError("\n".join(failures))
        for key, group in groups.items():
            _update_group(key, stored[key], group, report)
            _prune(stored[key])
    report.held_back = [
        PriceLine.of(one.feed, one.listing, one.objection)
        for one in candidates
        if one.objection and is_in_chosen_region(one)
    ]
    report.sources = [
        SourceLine(f.name, f.date, f.is_date_assumed, len(f.listings), dict(f.left_out))
        for f in feeds
    ]
    return report


def reconcile_with_shipped() -> None:
    """After an upgrade, keeps the newer of a group's shipped prices and its refreshed ones."""
    if not FeedPrice.objects.exists():
        return
    with exclusive_transaction():
        for group in _stored_groups().values():
            shipped = [price for price in group.active if price.shipped]
            if not shipped or not any(hasattr(price, "feed_price") for price in group.managed):
                continue
            shipped_on = max(price.date for price in shipped)
            newest = group.known_until(counting_assumed=False)
            for price in group.active:
                is_assumed = _mark(price).is_date_assumed
                if price.shipped:
                    is_stale = price.date < newest
                else:
                    is_stale = price.date < shipped_on + _YEAR * is_assumed
                if is_stale:
                    _end(price, newest, _REPLACED)
