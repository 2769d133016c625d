"""Which points may win: be on a frontier, be named in a headline or be recommended by a plan.

A point with a limit is still drawn and exported. The limit says why nobody should act on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from benchmarks_site.analysis.cost import Cost
from benchmarks_site.analysis.offers import Quote
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.results.rows import ResultRow


@dataclass(frozen=True)
class LimitText:
    """A limit's short name, for a tag, and its meaning, as the end of a sentence."""

    tag: str
    meaning: str


@dataclass(frozen=True)
class Tolerance:
    """The limits that do not keep a point from winning in one chart or plan."""

    codes: frozenset[str]
    # True if no point met the comparison that was asked for, so that more limits are tolerated.
    nothing_qualifies: bool

    def allows(self, limits: Sequence[str]) -> bool:
        return self.codes.issuperset(limits)


LIMITS = {
    "disturbed": LimitText("disturbed", "other work on the machine spoiled its timing"),
    "incomplete_cost": LimitText("incomplete cost", "its host or its electricity is unknown"),
    "discontinued": LimitText("discontinued", "the hardware is no longer offered this way"),
    "old_price": LimitText("old price", "its rental price is over a year old"),
    "unknown_precision": LimitText("unknown precision", "its source does not say what ran"),
    "estimated": LimitText("estimated", "it was predicted, not run"),
}
COMPARISONS = {"current": "Sound points", "all": "All points"}


def limits_of(
    row: ResultRow, availability: str, quote: Quote | None, cost: Cost, today: date
) -> list[str]:
    """Returns the codes of the limits on one result at one price. Energy needs no price."""
    limits = ["disturbed"] if row.disturbed else []
    if cost.left_out:
        limits.append("incomplete_cost")
    if row.origin == "published":
        is_purchase = quote is not None and quote.kind == "own"
        if availability == Hardware.Availability.DISCONTINUED or (
            availability == Hardware.Availability.RENT_ONLY and is_purchase
        ):
            limits.append("discontinued")
        if quote and not is_purchase and quote.is_old(today):
            limits.append("old_price")
        if row.precision == "unknown":
            limits.append("unknown_precision")
    elif row.origin == "estimated":
        limits.append("estimated")
    return limits


def tolerated_limits(compare: str, rivals: Sequence[Sequence[str]]) -> Tolerance:
    """Returns the limits that a winner may have, given those of each point that could take part.

    If that would leave nothing, it gives way in steps, and last of all for disturbed timings.
    """
    steps = [frozenset[str](), frozenset(LIMITS) - {"disturbed"}, frozenset(LIMITS)]
    asked, *wider = steps[1:] if compare == "all" else steps
    if not rivals or any(map(asked.issuperset, rivals)):
        return Tolerance(asked, nothing_qualifies=False)
    codes = next(step for step in wider if any(map(step.issuperset, rivals)))
    return Tolerance(codes, nothing_qualifies=True)


def explain_limits(limits: Sequence[str]) -> str:
    """Returns their meanings as one clause, such as "it was predicted, not run"."""
    return "; ".join(LIMITS[code].meaning for code in limits)
