"""Hardware and model pages."""

from typing import Any

from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from benchmarks_site.catalog.lookup import find
from benchmarks_site.catalog.models import Hardware, MergedHardware, Model
from benchmarks_site.catalog.publishing import make_private, publish, ships_with_site
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.reports.scaling import (
    best_of_each_hardware,
    comparable_sweeps,
    latest_valid_rows,
)
from benchmarks_site.reports.wording import software
from benchmarks_site.results.models import Series
from benchmarks_site.results.visibility import may_see_hardware, visible_hardware, visible_models
from benchmarks_site.web.access import needs, page_to_return_to
from benchmarks_site.web.figures.scaling import scaling_figures
from benchmarks_site.web.figures.style import COLOUR_COUNT, short_name
from benchmarks_site.web.lab.fit import fit_section
from benchmarks_site.web.views.prices import price_section

_IS_VALID = Q(series__latest_valid__isnull=False)
_CONFIGURATIONS = Count("series", filter=_IS_VALID)


def hardware_page(request: HttpRequest, slug: str) -> HttpResponse:
    visible = visible_hardware(role_of(request))
    hardware = visible.filter(slug=slug).first()
    if hardware is None:
        into = get_object_or_404(MergedHardware, slug=slug, into__in=visible).into
        return redirect(reverse("hardware", args=[into.slug], query=request.GET), permanent=True)
    models = list(
        visible_models(role_of(request))
        .filter(series__hardware=hardware)
        .annotate(configurations=_CONFIGURATIONS)
        .order_by("-configurations", "name")
    )
    wanted = request.GET.get("model")
    named = find(Model, wanted) if wanted and "\0" not in wanted else None
    model = next((m for m in models if m == named or not wanted), None)
    if wanted and model is None:
        errors = {"model": [f"{hardware} has no results for {wanted[:200]!r}."]}
        return render(request, "bad_query.html", {"errors": errors}, status=400)
    rows = latest_valid_rows(Series.objects.filter(hardware=hardware, model=model)) if model else []
    sweeps = comparable_sweeps(rows, model.usual_shape) if model else []
    figures = scaling_figures(sweeps, software)
    context = {
        "hardware": hardware,
        "merges_in_progress": hardware.merged.filter(in_progress=True),
        "is_private": not may_see_hardware(Role.VISITOR, hardware),
        "specs": [
            (Hardware._meta.get_field(name), getattr(hardware, name))
            for name in Hardware.SPECS
            if getattr(hardware, name) is not None
        ],
        "entered_by_staff": [
            Hardware._meta.get_field(name)
            for name in Hardware.SPECS
            if name in hardware.edited_fields
        ],
        **price_section(hardware),
        "models": models,
        "model": model,
        "rows": rows,
        # Names of software are too long to stand beside their curves, so they go in a key.
        "figures": {field: {**figure, "labels": []} for field, figure in figures.items()},
        "legend": [(software(sweep[0]), i % COLOUR_COUNT) for i, sweep in enumerate(sweeps)],
    }
    return render(request, "catalog/hardware.html", context)


def model_page(request: HttpRequest, slug: str) -> HttpResponse:
    model = get_object_or_404(visible_models(role_of(request)), slug=slug)
    rows = latest_valid_rows(Series.objects.filter(model=model))
    sweeps = best_of_each_hardware(comparable_sweeps(rows, model.usual_shape))
    # Lone points would crowd out the curves, so they are drawn only where there is no curve.
    drawn = [sweep for sweep in sweeps if len(sweep) > 1] or sweeps
    context: dict[str, Any] = {
        "model": model,
        "has_results": bool(rows),
        "may_make_private": role_of(request) == Role.STAFF
        and not (model.is_private or ships_with_site(model)),
        "rows": [max(sweep, key=lambda row: row.throughput_per_s or 0) for sweep in sweeps],
        "figures": scaling_figures(drawn, lambda row: short_name(row.hardware)),
        **fit_section(request, model),
    }
    status = 400 if context["fit_form"].errors else 200
    return render(request, "catalog/model.html", context, status=status)


@require_POST
@needs(Role.STAFF)
def publish_model(request: HttpRequest, slug: str) -> HttpResponse:
    model = get_object_or_404(Model, slug=slug)
    publish(model)
    messages.success(request, f"{model} is now public.")
    return redirect(page_to_return_to(request))


@require_POST
@needs(Role.STAFF)
def make_model_private(request: HttpRequest, slug: str) -> HttpResponse:
    model = get_object_or_404(Model, slug=slug)
    try:
        make_private(model)
    except ValueError as error:
        messages.error(request, str(error))
    return redirect("model", slug)
