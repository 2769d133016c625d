"""Lets staff search for results in Django's admin, and retract them."""

import re
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.text import smart_split, unescape_string_literal

from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.core.pagination import IdsFirstPaginator
from benchmarks_site.results.ingest import retract
from benchmarks_site.results.models import Result, Series
from benchmarks_site.results.newest_first import filter_by_origin_and_status

_SHOWN_FIELDS = ["uuid", "series", "origin", "status", "reason", "latency_mean_ms", "measured_at"]


def _search_filter(word: str) -> Q:
    """Returns the filter for one search word: the start of an id, or else part of a name."""
    if re.fullmatch("[0-9a-fA-F]{8,32}", digits := word.replace("-", "")):
        by_id = Q(uuid__range=[UUID(digits.ljust(32, filler)) for filler in "0f"])
        if Result.objects.filter(by_id).exists():
            return by_id
    # With the ids listed in the query, PostgreSQL can estimate how many results they have.
    models, hardware = (
        list(entry_type.objects.filter(name__icontains=word)) for entry_type in (Model, Hardware)
    )
    return Q(series__in=Series.objects.filter(Q(model__in=models) | Q(hardware__in=hardware)))


class _AdminRetractionForm(forms.ModelForm[Result]):
    retract_because = forms.CharField(
        required=False,
        widget=forms.Textarea,
        help_text="Fill in and save to take the result off the charts. The reason is public.",
    )


@admin.register(Result)
class ResultAdmin(admin.ModelAdmin[Result]):
    """Results can be read and retracted here, but not edited or deleted."""

    form = _AdminRetractionForm
    list_display = ["series", "origin", "status", "latency_mean_ms", "measured_at"]
    list_filter = ["origin", "status"]
    list_select_related = ["series__model", "series__hardware"]
    search_fields = ["uuid", "series__model__name", "series__hardware__name"]
    search_help_text = "Search by model, hardware, or the first 8 or more characters of an id."
    readonly_fields = _SHOWN_FIELDS
    paginator = IdsFirstPaginator
    show_full_result_count = False

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Result], search_term: str
    ) -> tuple[QuerySet[Result], bool]:
        """Replaces the admin's own search, which would join every result to its names."""
        if queryset.query.has_filters():
            queryset = filter_by_origin_and_status(queryset)
        for word in smart_split(search_term):
            is_quoted = word[0] in "'\"" and word[0] == word[-1]
            queryset = queryset.filter(
                _search_filter(unescape_string_literal(word) if is_quoted else word)
            )
        return queryset, False

    def get_fields(self, request: HttpRequest, obj: Result | None = None) -> list[Any]:
        can_retract = self.has_change_permission(request, obj)
        return [*_SHOWN_FIELDS, "retract_because"] if can_retract else list(_SHOWN_FIELDS)

    def view_on_site(self, obj: Result) -> str:
        return reverse("result", args=[obj.uuid])

    def save_model(self, request: HttpRequest, obj: Result, form: Any, change: bool) -> None:
        if form.cleaned_data["retract_because"]:
            retract(obj, form.cleaned_data["retract_because"])

    def has_change_permission(self, request: HttpRequest, obj: Result | None = None) -> bool:
        return not (obj and obj.retracted_at) and super().has_change_permission(request, obj)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Result | None = None) -> bool:
        return False
