"""What pages, replies and tables say of a plan as a whole."""

from benchmarks_site.analysis.digits import figure, plain
from benchmarks_site.reports.plan.explaining import MEASURED
from benchmarks_site.reports.plan.planner import Plan
from benchmarks_site.reports.plan.query import PlanQuery

METHOD = (
    "Requests arrive at random (Poisson), wait for a full batch, and share one queue. Rented "
    "units are paid for every hour, busy or not. Each owned copy has a host of its own, and "
    "draws its full power for every hour. Spares cost the same as the rest."
)
# From the comparison under load in docs/performance.md.
_OPTIMISM = (
    "The simulation is optimistic: in our benchmark, its latencies were 6% to 21% below those "
    "measured under load. Verify an option that is close to the limit."
)


def optimism(plan: Plan) -> list[str]:
    return [_OPTIMISM] * any(option.basis != MEASURED for option in plan.options)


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
    if plan.hidden_count:
        return "The filters hide every result."
    return f"{plan.query.selection.model.label} has no results yet."
