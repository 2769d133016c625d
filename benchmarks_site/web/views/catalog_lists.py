"""The lists of hardware and of models, and the model picker's suggestions."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from django import forms
from django.core.paginator import Paginator
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.fleet.pricing import PriceBook
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.reports.name_search import NameIndex, SearchField, search_words
from benchmarks_site.results.models import Series
from benchmarks_site.results.visibility import visible_hardware, visible_models, visible_series

EntryT = TypeVar("EntryT", Hardware, Model)
PAGE_ROWS = 100
SUGGESTION_COUNT = 20


class SearchForm(forms.Form):
    q = SearchField()
    # The picker on a hardware's page sends this, to be offered only the models timed on it.
    hardware = forms.SlugField(required=False)


def _configuration_counts(role: Role, column: str) -> dict[int, int]:
    """Counts the series that have a valid result, for each model or each hardware."""
    valid = visible_series(role).filter(latest_valid__isnull=False)
    return dict(valid.values_list(column).annotate(Count("pk")))


def _ordered_ids(entries: QuerySet[EntryT], text: str, counts: Mapping[int, int]) -> list[int]:
    """Returns the matches' ids: the closest first, then those counted most, then by name."""
    names = dict(entries.values_list("pk", "name"))
    words = search_words(text)
    ranks = NameIndex(entries).ranks(words) if words else dict.fromkeys(names, 0)
    return sorted(
        ranks.keys() & names.keys(),
        key=lambda pk: (ranks[pk], -counts.get(pk, 0), names[pk].casefold()),
    )


def _in_order(entries: QuerySet[EntryT], ids: Sequence[int]) -> list[EntryT]:
    found = entries.in_bulk(ids)
    return [found[pk] for pk in ids if pk in found]


def hardware_list(request: HttpRequest) -> HttpResponse:
    form = SearchForm(request.GET)
    if not form.is_valid():
        return render(request, "bad_query.html", {"errors": form.errors}, status=400)
    text, counts = form.cleaned_data["q"], _configuration_counts(role_of(request), "hardware")
    # People look for hardware by its maker, so this list is in the order of the names.
    ids = _ordered_ids(visible_hardware(role_of(request)), text, counts={})
    page = Paginator(ids, PAGE_ROWS).get_page(request.GET.get("page"))
    book = PriceBook(page)
    rows = [
        (entry, [book.quote("rent", entry.pk), book.quote("own", entry.pk)], counts.get(entry.pk))
        for entry in _in_order(Hardware.objects.all(), list(page))
    ]
    context = {"rows": rows, "page": page, "search": text}
    return render(request, "catalog/hardware_list.html", context)


def model_list(request: HttpRequest) -> HttpResponse:
    """Renders the list. With `format=json`, it returns the first matches for the model picker."""
    form, role = SearchForm(request.GET), role_of(request)
    if not form.is_valid():
        return render(request, "bad_query.html", {"errors": form.errors}, status=400)
    text, models = form.cleaned_data["q"], visible_models(role)
    counts = _configuration_counts(role, "model")
    if request.GET.get("format") == "json":
        if slug := form.cleaned_data["hardware"]:
            models = models.filter(
                pk__in=Series.objects.filter(hardware__slug=slug).values("model")
            )
        ids = _ordered_ids(models, text, counts)
        return _suggestions(_in_order(models, ids[:SUGGESTION_COUNT]), len(ids), text)
    page = Paginator(_ordered_ids(models, text, counts), PAGE_ROWS).get_page(
        request.GET.get("page")
    )
    of_page = Series.objects.filter(model__in=list(page)).values_list("model")
    hardware_counts = dict(of_page.annotate(Count("hardware", distinct=True)))
    rows = [
        (model, hardware_counts.get(model.pk), counts.get(model.pk))
        for model in _in_order(models.prefetch_related("graphs"), list(page))
    ]
    context = {"rows": rows, "page": page, "search": text}
    return render(request, "catalog/model_list.html", context)


def _suggestions(models: list[Model], match_count: int, text: str) -> JsonResponse:
    listed = NameIndex(Model.objects.filter(pk__in=[model.pk for model in models]))
    exact_ids = listed.named("".join(search_words(text)))
    rows = [{"name": m.name, "label": m.label, "is_exact": m.pk in exact_ids} for m in models]
    return JsonResponse({"models": rows, "count": match_count})
