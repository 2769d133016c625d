"""Serves the pages on which staff merge hardware and publish what a merge kept private."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.core.http import submitted_data
from benchmarks_site.fleet.roles import Role, require_role
from benchmarks_site.results.merge import MergeError, merge_hardware, publish_merged_hardware
from benchmarks_site.results.models import Result


class MergeForm(forms.Form):
    into = forms.ModelChoiceField(Hardware.objects.all(), label="Merge into", to_field_name="slug")


@require_role(Role.STAFF)
def merge_page(request: HttpRequest, slug: str) -> HttpResponse:
    """Merges one hardware entry into another."""
    hardware = get_object_or_404(Hardware, slug=slug)
    form = MergeForm(submitted_data(request))
    if form.is_valid():
        target = form.cleaned_data["into"]
        try:
            merge_hardware(hardware, target)
        except MergeError as error:
            form.add_error("into", str(error))
        else:
            messages.success(request, f"{hardware} is now a name of {target}.")
            return redirect("hardware", target.slug)
    result_count = Result.objects.filter(series__hardware=hardware).count()
    context = {"form": form, "hardware": hardware, "result_count": result_count}
    return render(request, "results/merge.html", context)


@require_POST
@require_role(Role.STAFF)
def publish_merged(request: HttpRequest, slug: str) -> HttpResponse:
    """Publishes what private hardware brought to this entry in a merge."""
    hardware = get_object_or_404(Hardware, slug=slug)
    publish_merged_hardware(hardware)
    messages.success(request, f"Published the names, prices and details merged into {hardware}.")
    return redirect("hardware", slug)
