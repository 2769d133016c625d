"""Parses the query of the history lists, and selects the notices and series to show."""

from typing import Any

from django import forms
from django.db.models import Exists, OuterRef, QuerySet

from benchmarks_site.catalog.models import Model
from benchmarks_site.core.query_fields import SingleValueField, parse_batch
from benchmarks_site.fleet.roles import Role
from benchmarks_site.history.models import Notice
from benchmarks_site.history.notices import notices_for_rows
from benchmarks_site.results.models import Result, Series
from benchmarks_site.results.query_fields import apply_role, parse_model
from benchmarks_site.results.visibility import visible_models

PAGE_SIZE = 100


class HistoryPageForm(forms.Form):
    page = SingleValueField(parse_batch, f"The page number, from 1. A page has {PAGE_SIZE} items.")

    def offset(self) -> int:
        """Returns the offset of the page's first item."""
        return (int(self.cleaned_data["page"] or 1) - 1) * PAGE_SIZE


class ModelPageForm(HistoryPageForm):
    model = SingleValueField(parse_model, "A model's name or alias.")

    def __init__(self, data: Any, role: Role) -> None:
        super().__init__(data)
        self.role = role
        apply_role(role, self)

    def models(self) -> QuerySet[Model]:
        """Returns the model that was asked for, or else all that the role may see."""
        model = self.cleaned_data["model"]
        return Model.objects.filter(pk=model.pk) if model else visible_models(self.role)


def notices_of(models: QuerySet[Model]) -> QuerySet[Notice]:
    return notices_for_rows().filter(model__in=models)


def notices_in(history: QuerySet[Result], series: Series) -> QuerySet[Notice]:
    """Returns a history's notices that have not been withdrawn.

    There are far fewer notices than results, so the query starts from the notices.
    """
    in_history = Exists(history.filter(pk=OuterRef("result")))
    return notices_for_rows().filter(in_history, model=series.model_id, withdrawn_because="")


def series_with_history(models: QuerySet[Model]) -> QuerySet[Series]:
    """Returns the series that have more than one result, most recently run first."""
    series = Series.objects.filter(rerun_at__isnull=False, model__in=models)
    related = series.select_related("model", "hardware", "owner", "device", "latest__observation")
    return related.order_by("-rerun_at", "-pk")
