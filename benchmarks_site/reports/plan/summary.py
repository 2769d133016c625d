"""What pages, replies and tables say of a plan as a whole."""

from benchmarks_site.analysis.digits import figure, plain
from benchmarks_site.reports.plan.planner import Plan
from benchmarks_site.reports.plan.query import PlanQuery

METHOD = (
    "Requests arrive at random (Poisson), wait for a full batch, and share one queue. Rented "
    "instances are paid for whole and for every hour, busy or not. Each owned copy has a host of "
    "its own, and draws its full power for every hour. Spares cost the same as the rest."
)
_ONLY_DISTURBED = (
    "Don't act on this plan: other work disturbed every timing that it rests on, so it may ask for "
    "far too much. Time the model again on a quiet machine."
)
_NOTHING_QUALIFIES = (
    "No result here is sound enough to act on, so the plan ranks what there is. Each option's "
    "notes say what is wrong with it."
)


def comparison_notes(plan: Plan) -> list[str]:
    """Returns what a reader should know of which results took part."""
    if any("disturbed" in option.limits for option in plan.options):
        return [_ONLY_DISTURBED]
    if plan.shortlist.nothing_qualifies:
        return [_NOTHING_QUALIFIES]
    if count := plan.shortlist.set_aside_count:
        were = "configuration is" if count == 1 else "configurations are"
        return [
            f"{count:,} {were} set aside at one price or both, for a disturbed timing, "
            "discontinued hardware, an old price, an unknown precision, an incomplete cost or "
            "being an estimate."
        ]
    if any(option.limits for option in plan.options):
        return ["Every result takes part, even those that are not sound enough to act on."]
    return []


def demand(query: PlanQuery) -> str:
    return (
        f"{plain(query.rate_per_s)} requests/s with a {query.limit.statistic} latency within "
        f"{plain(query.limit.ms)} ms"
    )


def why_empty(plan: Plan) -> str:
    if miss := plan.nearest_miss:
        return (
            f"Nothing meets the limit. The nearest miss is {miss.hardware} "
            f"({miss.configuration}), at {figure(miss.latency_ms)} ms."
        )
    if plan.rejected:
        floor = plan.query.selection.min_top1
        return (
            "Nothing meets the limit: no result has both a price and a timing that a plan can use"
            + (f", with a top-1 accuracy of at least {floor:g}." if floor else ".")
        )
    if plan.shortlist.hidden_count:
        return "The filters hide every result."
    return f"{plan.query.selection.model.label} has no results yet."
