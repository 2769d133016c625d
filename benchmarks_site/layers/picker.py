"""Reads which two results to compare, and suggests results to compare one with."""

import re
from dataclasses import dataclass
from uuid import UUID

import msgspec
from django import forms
from django.db.models import Case, Q, QuerySet, Subquery, When

from benchmarks_site.core.query_fields import OneValue
from benchmarks_site.fleet.roles import Role
from benchmarks_site.layers.comparison import differ_only_in_fusion, fusion_level
from benchmarks_site.results.models import Result, Series
from benchmarks_site.results.rows import ResultRow, rows_of, to_row
from benchmarks_site.results.visibility import visible_results, visible_series

_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def _parse_id(text: str) -> UUID:
    """People paste a result's address as often as its id."""
    if found := _ID.search(text):
        return UUID(found[0])
    raise forms.ValidationError(f"{text[:200]!r} is not a result's id or address.")


class CompareForm(forms.Form):
    a = OneValue(_parse_id, "The id of the result to start from.")
    b = OneValue(_parse_id, "The id of the result to hold against it.")


_EACH = 6
_LOOKED_AT = 200


class Partner(msgspec.Struct):
    """`is_baseline` puts it first, so that the comparison reads from before to after."""

    row: ResultRow
    is_baseline: bool = False


@dataclass(frozen=True)
class Suggestion:
    title: str
    partners: list[Partner]


def _latest(result: Result, role: Role, wanted: Q) -> QuerySet[Result]:
    """One for each other series, those most like the result's own first."""
    own = result.series
    series = visible_series(role).filter(wanted).exclude(pk=own.pk)
    alike = {name: getattr(own, name) for name in ("device_id", "batch", "runtime", "precision")}
    # SQLite compares JSON as text, so this takes the text that is stored.
    alike["options"] = Subquery(Series.objects.filter(pk=own.pk).values("options"))
    unlike = [
        Case(When(Q(**{f"series__{name}": value}), then=0), default=1)
        for name, value in alike.items()
    ]
    results = visible_results(role).filter(pk__in=series.values("latest_valid"))
    return results.order_by(*unlike, "-measured_at", "-pk")


def other_fusion_levels(result: Result, role: Role) -> list[Partner]:
    """The level furthest from its own first."""
    own, row = result.series, to_row(result)
    same = Q(model=own.model, hardware=own.hardware, device=own.device, runtime=own.runtime)
    others = rows_of(_latest(result, role, same & Q(batch=own.batch))[:_LOOKED_AT])
    level = fusion_level(row.series_options)
    found = [
        (fusion_level(o.series_options) - level, o) for o in others if differ_only_in_fusion(row, o)
    ]
    found.sort(key=lambda entry: -abs(entry[0]))
    return [Partner(other, step < 0) for step, other in found]


def suggestions(result: Result, role: Role) -> list[Suggestion]:
    own = result.series
    earlier = visible_results(role).filter(
        series=own, status=Result.Status.OK, measured_at__lte=result.measured_at
    )
    previous = earlier.exclude(pk=result.pk).order_by("-measured_at", "-pk")[:1]
    fusion = other_fusion_levels(result, role)[:_EACH]
    model, hardware, runtime = Q(model=own.model), Q(hardware=own.hardware), Q(runtime=own.runtime)
    others = {
        "Other runtimes on this hardware": model & hardware & ~runtime,
        "Other settings of this runtime": model & hardware & runtime,
        "Other models on this hardware": ~model & hardware,
        "This model on other hardware": model & ~hardware & Q(suite=own.suite),
    }
    found = {
        "The same run, fused differently": fusion,
        "The previous result of this configuration": [Partner(r, True) for r in rows_of(previous)],
    }
    for title, wanted in others.items():
        results = _latest(result, role, wanted).exclude(uuid__in=[p.row.id for p in fusion])
        found[title] = [Partner(other) for other in rows_of(results[:_EACH])]
    return [Suggestion(title, partners) for title, partners in found.items() if partners]
