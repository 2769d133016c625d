"""Adds, corrects and withdraws prices. A stored price is never edited or deleted."""

from typing import TypeVar

from benchmarks_site.catalog.models import BasePrice
from benchmarks_site.catalog.offers import describe_amount
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.grouping import batches

PriceT = TypeVar("PriceT", bound=BasePrice)


def prices_of_offer(price: PriceT) -> list[PriceT]:
    """Returns the prices of this price's offer that are not withdrawn, with the latest last."""
    candidates = price.siblings().filter(kind=price.kind, withdrawn_reason="")
    offer = price.quote.offer
    return [other for other in candidates.order_by("date", "pk") if other.quote.offer == offer]


def add_price(price: PriceT) -> tuple[PriceT, bool]:
    """Stores a price, unless it repeats its offer's last price of that day.

    Returns the stored price, and whether it is new.
    """
    with exclusive_transaction():
        same_day = [other for other in prices_of_offer(price) if other.date == price.date]
        if same_day and same_day[-1].quote == price.quote:
            return same_day[-1], False
        price.save()
    return price, True


def correct_price(wrong: BasePrice, right: PriceT) -> tuple[PriceT, bool]:
    """Withdraws one price and adds another. Returns the stored price, and whether it is new."""
    right.is_private |= wrong.is_private
    with exclusive_transaction():
        stored, is_new = add_price(right)
        if stored != wrong:
            withdraw_price(wrong, f"Corrected to {describe_amount(right.quote)}.")
    return stored, is_new


def withdraw_price(price: BasePrice, reason: str, *, whole_offer: bool = False) -> None:
    """Withdraws a price, or all of its offer's prices. A withdrawn price keeps its first reason."""
    with exclusive_transaction():
        price.refresh_from_db(fields=["withdrawn_reason"])
        # A request that is sent twice must not withdraw a price that was added in between.
        if price.withdrawn_reason:
            return
        prices = prices_of_offer(price) if whole_offer else [price]
        for ids in batches(withdrawn.pk for withdrawn in prices):
            price.siblings().filter(pk__in=ids).update(withdrawn_reason=reason)
        price.withdrawn_reason = reason
