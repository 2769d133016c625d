import msgspec
from django.http.response import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.charts.api import table_response
from benchmarks_site.charts.exports.downloads import Excluded
from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import TABLE_FORMATS, View, check_query
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.planner.options import PlanOption
from benchmarks_site.planner.plan import (
    METHOD,
    NearestMiss,
    build_plan,
    comparison_notes,
    why_empty,
)
from benchmarks_site.planner.query import PlanForm
from benchmarks_site.planner.table import plan_table
from benchmarks_site.results.mlperf_footnote import footnotes


class PlanReply(msgspec.Struct):
    """`message` and `nearest_miss` are null unless there is no option."""

    model: str
    shape: str | None
    rate_per_s: float
    latency: str
    max_latency_ms: float
    spares: int
    assumptions: dict[str, float]
    notes: list[str]
    options: list[PlanOption]
    rejected: list[Excluded]
    message: str | None
    nearest_miss: NearestMiss | None
    hidden_count: int
    compare: str
    # Whether options with limits are listed because there are no others.
    nothing_qualifies: bool


class PlanView(View):
    @extend_schema(
        operation_id="get_plan",
        parameters=schema.query_parameters(PlanForm.base_fields, TABLE_FORMATS),
        responses=schema.in_formats(PlanReply, TABLE_FORMATS),
    )
    def get(self, request: Request) -> HttpResponseBase:
        """Gives what would serve a rate of requests within a latency limit, cheapest first."""
        form = PlanForm(request.query_params, role=role_of(request))
        wanted = check_query(request, form, formats=TABLE_FORMATS)
        query = form.plan_query()
        plan, selection = build_plan(query), query.selection
        if wanted != "json":
            table = plan_table(plan, for_print=wanted != "csv")
            return table_response(table, wanted, f"plan-{selection.model.slug}")
        assumed = vars(selection.assumptions)
        return Response(
            PlanReply(
                model=selection.model.name,
                shape=selection.shape or None,
                rate_per_s=query.rate_per_s,
                latency=query.limit.statistic,
                max_latency_ms=query.limit.ms,
                spares=query.spares,
                assumptions={name: assumed[name] for name in assumed if name in form.fields},
                notes=[METHOD, *comparison_notes(plan), *footnotes(o.result for o in plan.options)],
                options=plan.options,
                rejected=[Excluded(loser.row.id, loser.reason) for loser in plan.rejected],
                message=None if plan.options else why_empty(plan),
                nearest_miss=plan.nearest_miss,
                hidden_count=plan.shortlist.hidden_count,
                compare=selection.compare,
                nothing_qualifies=plan.shortlist.nothing_qualifies,
            )
        )
