"""The fit check on a model's page."""

from typing import Any

from django import forms
from django.http import HttpRequest

from benchmarks_site.catalog.models import Model
from benchmarks_site.catalog.targets import target_names
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.jobs.choosing import has_file
from benchmarks_site.jobs.errors import Refusal
from benchmarks_site.jobs.fitting import FitForm
from benchmarks_site.results.visibility import visible_hardware


def fit_section(request: HttpRequest, model: Model) -> dict[str, Any]:
    form = FitForm(request.GET if "target" in request.GET else None)
    hardware = visible_hardware(role_of(request))
    names = dict.fromkeys([*target_names(hardware), *request.GET.getlist("target")])
    form.fields["target"].widget = forms.Select(choices=[(name, name) for name in names])
    section: dict[str, Any] = {"fit_form": form, "has_file": has_file(model)}
    if section["has_file"] and form.is_valid():
        try:
            section["fit"] = form.fit(model, role_of(request))
        except Refusal as refusal:
            form.add_error(refusal.field if refusal.field in form.fields else None, refusal.message)
    return section
