"""A plan as a table to export."""

from string import ascii_letters

import msgspec
from django.http.response import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.charts.api import table_response
from benchmarks_site.charts.chart import Chart
from benchmarks_site.charts.descriptions import at_load
from benchmarks_site.charts.exports import credits
from benchmarks_site.charts.exports.downloads import Excluded
from benchmarks_site.charts.exports.table import Cell, Column, Number, Row, Table
from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import TABLE_FORMATS, View, check_query
from benchmarks_site.core.formatting import plain
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.planner.explanations import BASES, FROM_MEAN, FROM_SAMPLES, MEASURED
from benchmarks_site.planner.plan import (
    METHOD,
    NearestMiss,
    Plan,
    PlanOption,
    build_plan,
    comparison_notes,
    demand,
    tags_of,
    why_empty,
)
from benchmarks_site.planner.query import PlanForm
from benchmarks_site.results.mlperf_footnote import footnotes

_IN_BRIEF = {FROM_SAMPLES: "samples", FROM_MEAN: "mean", MEASURED: "load"}


def _notes(plan: Plan, sources: dict[str, int]) -> list[str]:
    rows, used = [option.result for option in plan.options], {o.basis for o in plan.options}
    selection, spares = plan.query.selection, plan.query.spares
    return [
        *credits.selection(Chart(selection)),
        METHOD + f" Units include spare copies: {spares}." * bool(spares),
        credits.owning(selection.assumptions, selection.suite),
        "Payback is the month in which owning overtakes the cheapest rental that meets the limit.",
        *(
            f'Basis "{_IN_BRIEF[b]}" is {b}: {meaning}.'
            for b, meaning in BASES.items()
            if b in used
        ),
        *comparison_notes(plan),
        credits.origins(rows),
        *(f"[{key}] {source}" for source, key in sources.items()),
        *dict.fromkeys(map(credits.price, plan.options)),
        *footnotes(rows),
    ]


def _tags(option: PlanOption) -> list[str]:
    """A rate goes with the configuration, as there can be more rates than letters."""
    return tags_of(option, with_rate=False)


def plan_table(plan: Plan, *, for_print: bool) -> Table:
    """A page has no room for ids, and has the notes spell out what its cells abbreviate."""
    query, model = plan.query, plan.query.selection.model
    cited = dict.fromkeys(credits.source(option.result) for option in plan.options)
    sources = {source: key for key, source in enumerate(cited, 1)}
    tags = dict.fromkeys(tag for option in plan.options for tag in _tags(option))
    letters = dict(zip(tags, ascii_letters, strict=False))

    def cells(option: PlanOption) -> list[Cell]:
        row, own_tags = option.result, _tags(option)
        return [
            *[option.id] * (not for_print),
            option.hardware,
            ", ".join(filter(None, [option.configuration, at_load(row)])),
            *(option.pricing, option.units),
            Number(option.total_usd, decimals=0),
            option.usd_per_million,
            # A simulated tail is good to several percent.
            Number(option.latency_ms, digits=2),
            option.payback_month or (option.payback if option.payback == "never" else None),
            _IN_BRIEF[option.basis] if for_print else option.basis,
            f"{row.origin} [{sources[credits.source(row)]}]",
            "".join(sorted(letters[t] for t in own_tags)) if for_print else ", ".join(own_tags),
        ]

    columns = [
        *[Column("id", "Id")] * (not for_print),
        Column("hardware", "Hardware"),
        Column("configuration", "Configuration"),
        Column("pricing", "Price"),
        Column("units", "Units"),
        Column("total_usd", "Total", "USD"),
        Column("usd_per_million", "Million", "USD", is_optional=True),
        Column("latency_ms", query.limit.statistic.replace("mean", "Mean"), "ms"),
        Column("payback_month", "Payback", "month"),
        Column("basis", "Basis"),
        Column("origin", "Origin"),
        Column("caveats", "Notes"),
    ]
    key = "Notes: " + "; ".join(f"{letter}, {tag}" for tag, letter in letters.items()) + "."
    shape = f" at {query.selection.shape}" if query.selection.shape else ""
    caption = (
        f"{model.label}{shape}: the cost of serving {demand(query)}, in total over "
        f"{plain(query.years)} years and per million requests."
    )
    # CSV has no caption, and its figures mean nothing without the demand.
    lead = [key] * bool(tags) if for_print else [caption]
    return Table(
        caption=caption,
        columns=columns,
        rows=[Row(cells(option)) for option in plan.options],
        notes=[*lead, *_notes(plan, sources)] if plan.options else [],
        if_empty=why_empty(plan),
        label=f"plan-{model.slug}",
    )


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
