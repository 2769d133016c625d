"""Updates the stored prices to match the feeds.

A refresh manages the shipped rental prices and those that it added itself. It never changes a price
that a user added.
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
    JUMP_WINDOW,
    CandidatePrice,
    PriceGroup,
    cheapest_sizes,
    check_feeds,
    group_candidates,
    is_in_chosen_region,
    ratio,
)
from benchmarks_site.price_updates.feeds import Feed, RefreshError
from benchmarks_site.price_updates.models import FeedPrice, FeedSize
from benchmarks_site.price_updates.report import (
    HoldReason,
    RefreshReport,
    ReportedPrice,
    ReportedSource,
)

MIN_SHARE_OF_LAST_SIZE = 0.7
# A price that staff withdrew is not added again until it has changed by more than this ratio.
WITHDRAWN_RATIO = 1.2
# Spot prices change every day, so their whole history would grow without end.
ENDED_PRICES_KEPT = 5
# If fewer offers than this have left a feed, it can be a real change even if they were most of it.
_MIN_MISSING_OFFERS = 4
_YEAR = datetime.timedelta(days=OLD_AFTER_DAYS)
_REPLACED = "Replaced by a newer price from a price feed."
_UNLISTED = "No longer listed in its price feed."
# These formats omit some of a provider's hardware, so a price that they lack may still be on offer.
_PARTIAL_FORMATS = {"gcp-pricing", "gcp-table", "aws-on-demand", "aws-spot", "gpu-price-history"}


def _feed_record(price: Price) -> FeedPrice:
    """Returns a price's FeedPrice row, or an unsaved one if no refresh has touched the price."""
    return getattr(price, "feed_price", None) or FeedPrice(price=price)


@dataclass
class StoredGroup:
    """Holds the stored prices of one PriceGroup, in the order in which they were added."""

    managed: list[Price] = field(default_factory=list)
    user_added: list[Price] = field(default_factory=list)

    @property
    def active(self) -> list[Price]:
        return [price for price in self.managed if not price.withdrawn_reason]

    def latest_feed_date(self, *, counting_assumed: bool) -> datetime.date:
        """Returns the date of the newest feed that has been applied to this group."""
        dates = [
            p.date for p in self.active if counting_assumed or not _feed_record(p).is_date_assumed
        ]
        ended = (
            _feed_record(price) for price in self.managed if not _feed_record(price).is_date_assumed
        )
        return max([*dates, *(m.ended_on for m in ended if m.ended_on)], default=datetime.date.min)

    def is_newer_than(self, feed: Feed) -> bool:
        """Returns whether the stored prices are too recent for this feed to replace them."""
        assert feed.date
        latest_dated = self.latest_feed_date(counting_assumed=False)
        if not feed.is_date_assumed:
            return latest_dated > feed.date
        return (
            latest_dated > feed.date - _YEAR
            or self.latest_feed_date(counting_assumed=True) > feed.date
        )

    def hold_reason_for(self, candidate: CandidatePrice) -> HoldReason | None:
        """Returns a reason to hold back a new price, if the stored prices give one."""
        listing, units = candidate.listing, candidate.listing.machine.units

        def comparable(prices: list[Price]) -> list[Price]:
            return [p for p in prices if p.units == units and candidate.date - p.date <= _YEAR]

        active = comparable(self.active)
        in_use_from = max((price.date for price in active), default=datetime.date.min)
        for price in comparable(self.user_added):
            is_same_offer = price.instance.casefold() == listing.instance.casefold()
            if is_same_offer and not price.withdrawn_reason and price.date >= in_use_from:
                return HoldReason("own_price", (price.usd,))
        for price in comparable(self.managed):
            # The region and the instance are ignored, or the next best would take its place.
            is_withdrawn_by_staff = price.withdrawn_reason and not _feed_record(price).ended_on
            is_alike = ratio(price.usd, candidate.usd) <= WITHDRAWN_RATIO
            if is_withdrawn_by_staff and is_alike and price.date > in_use_from:
                return HoldReason("withdrawn", (price.usd,))
        for price in active:
            is_comparable = listing.kind == "rent" and price.instance == listing.instance
            is_soon = candidate.date - price.date <= JUMP_WINDOW
            if is_comparable and is_soon and ratio(price.usd, candidate.usd) > JUMP_RATIO:
                return HoldReason("jump", (price.usd,))
        return None


def _stored_groups() -> dict[PriceGroup, StoredGroup]:
    groups: dict[PriceGroup, StoredGroup] = defaultdict(StoredGroup)
    for price in Price.objects.exclude(kind="own").select_related("feed_price", "hardware"):
        group = groups[
            PriceGroup(price.hardware_id, price.kind, price.provider.casefold(), price.is_private)
        ]
        is_managed = price.shipped or hasattr(price, "feed_price")
        (group.managed if is_managed else group.user_added).append(price)
    return groups


def _reported(price: Price) -> ReportedPrice:
    offer = (price.provider, price.instance, price.region, price.units, price.kind)
    return ReportedPrice(price.hardware.name, *offer, price.usd, price.date)


def _withdraw(price: Price, date: datetime.date, reason: str) -> None:
    """Withdraws a price, since the cheapest one in force would otherwise keep winning."""
    price.withdrawn_reason = reason
    price.save(update_fields=["withdrawn_reason"])
    record = _feed_record(price)
    record.ended_on = date
    record.save()


def price_fields(candidate: CandidatePrice) -> dict[str, object]:
    """Returns the fields of the Price that stores a candidate, apart from its hardware."""
    listing = candidate.listing
    assumed = (
        "The source has no date, so this candidate is assumed." * candidate.feed.is_date_assumed
    )
    return {
        "kind": listing.kind,
        "usd": candidate.usd,
        "provider": listing.provider,
        "source": candidate.feed.citation,
        "date": candidate.date,
        "instance": listing.instance,
        "region": listing.region,
        "units": listing.machine.units,
        "note": f"{listing.note} {assumed}".strip(),
    }


def _same_price(stored: StoredGroup, candidate: CandidatePrice) -> Price | None:
    """Returns the stored price in force that has the candidate's offer and amount, if any."""
    wanted = (
        candidate.listing.instance,
        candidate.listing.region,
        candidate.listing.machine.units,
        candidate.usd,
    )
    same = (p for p in reversed(stored.active) if (p.instance, p.region, p.units, p.usd) == wanted)
    return next(same, None)


def _store(
    key: PriceGroup, candidate: CandidatePrice, same: Price | None, report: RefreshReport
) -> Price:
    """Adds a price, or renews the date of the same one. Returns the row that is now in force."""
    record = {
        "feed_format": candidate.feed.format,
        "is_date_assumed": candidate.feed.is_date_assumed,
    }
    if same and (
        candidate.feed.is_date_assumed
        or (same.date == candidate.date and not _feed_record(same).is_date_assumed)
    ):
        report.unchanged_count += 1
        return same
    # A shipped row must stay as it is in its table, or the next upgrade would add it again.
    if same and not same.shipped:
        Price.objects.filter(pk=same.pk).update(**price_fields(candidate))
        FeedPrice.objects.filter(price=same).update(**record, ended_on=None)
        report.unchanged_count += 1
        return same
    price = Price.objects.create(
        hardware_id=key.hardware_id, is_private=key.is_private, **price_fields(candidate)
    )
    FeedPrice.objects.create(price=price, **record)
    report.added.append(_reported(price))
    return price


def _update_group(
    key: PriceGroup, stored: StoredGroup, candidates: list[CandidatePrice], report: RefreshReport
) -> None:
    """Stores a group's cheapest offers, and withdraws the prices that they replace."""
    if not (chosen := cheapest_sizes(candidates)):
        return
    if stored.is_newer_than(chosen[0].feed):
        for candidate in chosen:
            is_same = _same_price(stored, candidate) is not None
            report.unchanged_count += is_same
            report.older_count += not is_same
        return
    in_force = set()
    for candidate in chosen:
        candidate.hold_reason = stored.hold_reason_for(candidate)
        if not candidate.hold_reason:
            in_force.add(_store(key, candidate, _same_price(stored, candidate), report))
    # Where a size's new price is held back, its old price is the best that is known.
    date = chosen[0].date
    held_back_units = {
        candidate.listing.machine.units
        for candidate in candidates
        if candidate.hold_reason and candidate.date >= date
    }
    held_back_units -= {price.units for price in in_force}
    for price in stored.active:
        if price not in in_force and price.units not in held_back_units:
            _withdraw(price, date, _REPLACED)
            report.withdrawn.append(_reported(price))


def _delete_old_history(stored: StoredGroup) -> None:
    """Deletes all but the latest few of the prices that refreshes added and later withdrew."""
    ended = [p for p in stored.managed if p.withdrawn_reason and _feed_record(p).ended_on]
    for price in [price for price in ended if not price.shipped][:-ENDED_PRICES_KEPT]:
        price.delete()


def _shrunken_message(feed: Feed, evidence: str) -> str:
    return (
        f"{feed.name}: {evidence}, so it may be incomplete. If the feed has really shrunk, run "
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
            evidence = f"it has {count} prices for {provider}, and had {last.price_count} last time"
            failures.append(_shrunken_message(examples[feed_format, provider, date], evidence))
        last.date, last.price_count = date, count
        last.save()
    return failures


def _withdraw_unlisted(
    feed: Feed,
    stored: dict[PriceGroup, StoredGroup],
    listed: set[PriceGroup],
    is_download: bool,
    report: RefreshReport,
) -> list[str]:
    """Withdraws the offers that have left a feed. Returns a message if too many have."""
    assert feed.date
    # Only a download is known to be the whole feed, and so can rule out a shipped price.
    formats = {feed.format, *[""] * (is_download and feed.format not in _PARTIAL_FORMATS)}
    covered = {(listing.kind, listing.provider.casefold()) for listing in feed.listings.values()}
    # Shipped prices from years ago are for hardware that these feeds need not have had.
    prices = [
        (key in listed, price)
        for key, group in stored.items()
        if (key.kind, key.provider) in covered and not group.is_newer_than(feed)
        for price in group.active
        if _feed_record(price).feed_format in formats
        and not (price.shipped and feed.date - price.date > _YEAR)
    ]
    gone = [price for is_listed, price in prices if not is_listed]
    for price in gone:
        _withdraw(price, feed.date, _UNLISTED)
        report.withdrawn.append(_reported(price))
    if len(gone) >= _MIN_MISSING_OFFERS and 2 * len(gone) > len(prices):
        return [
            _shrunken_message(
                feed, f"it lacks {len(gone)} of the {len(prices)} offers that are stored"
            )
        ]
    return []


def apply_feeds(feeds: Sequence[Feed], *, is_download: bool, allow_shrunken: bool) -> RefreshReport:
    """Stores the feeds' prices. If it raises RefreshError, nothing has changed."""
    report, candidates = RefreshReport(), check_feeds(feeds)
    with exclusive_transaction():
        failures = _check_sizes(feeds, is_download)
        groups, stored = group_candidates(candidates), _stored_groups()
        for feed in feeds:
            if not feed.is_date_assumed:
                failures += _withdraw_unlisted(feed, stored, set(groups), is_download, report)
        if failures and not allow_shrunken:
            raise RefreshError("\n".join(failures))
        for key, group in groups.items():
            _update_group(key, stored[key], group, report)
            _delete_old_history(stored[key])
    report.held_back = [
        ReportedPrice.from_listing(candidate.feed, candidate.listing, candidate.hold_reason)
        for candidate in candidates
        if candidate.hold_reason and is_in_chosen_region(candidate)
    ]
    report.sources = [
        ReportedSource(f.name, f.date, f.is_date_assumed, len(f.listings), dict(f.left_out))
        for f in feeds
    ]
    return report


def reconcile_with_shipped() -> None:
    """Keeps the newer of each group's shipped and refreshed prices, once an upgrade is loaded."""
    if not FeedPrice.objects.exists():
        return
    with exclusive_transaction():
        for group in _stored_groups().values():
            shipped = [price for price in group.active if price.shipped]
            if not shipped or not any(hasattr(price, "feed_price") for price in group.managed):
                continue
            shipped_on = max(price.date for price in shipped)
            newest = group.latest_feed_date(counting_assumed=False)
            for price in group.active:
                is_assumed = _feed_record(price).is_date_assumed
                if price.shipped:
                    is_stale = price.date < newest
                else:
                    is_stale = price.date < shipped_on + _YEAR * is_assumed
                if is_stale:
                    _withdraw(price, newest, _REPLACED)
