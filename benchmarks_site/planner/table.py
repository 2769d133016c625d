"""A plan as a table to export."""

from string import ascii_letters

from benchmarks_site.charts.chart import Chart
from benchmarks_site.charts.descriptions import at_load
from benchmarks_site.charts.exports import credits
from benchmarks_site.charts.exports.table import Cell, Column, Number, Row, Table
from benchmarks_site.core.formatting import plain
from benchmarks_site.planner.explanations import BASES, FROM_MEAN, FROM_SAMPLES, MEASURED
from benchmarks_site.planner.options import PlanOption, tags_of
from benchmarks_site.planner.plan import METHOD, Plan, comparison_notes, demand, why_empty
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
