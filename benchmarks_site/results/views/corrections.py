"""Staff retract a result and merge hardware."""

from uuid import UUID

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.http import require_POST

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.core.http import posted
from benchmarks_site.fleet.roles import Role, needs
from benchmarks_site.results.forms import RetractionForm
from benchmarks_site.results.ingest import retract
from benchmarks_site.results.merge import MergeError, merge_hardware, publish_merged_hardware
from benchmarks_site.results.models import Result


class MergeForm(forms.Form):
    into = forms.ModelChoiceField(Hardware.objects.all(), label="Merge into", to_field_name="slug")


def way_back(request: HttpRequest, usual: str) -> str:
    """The page that sent the user here, if it is one of this site's."""
    asked = request.GET.get("next", "")
    is_ours = asked.startswith("/") and url_has_allowed_host_and_scheme(asked, allowed_hosts=None)
    return asked if is_ours else usual


@needs(Role.STAFF)
def retract_result(request: HttpRequest, result_id: UUID) -> HttpResponse:
    result = get_object_or_404(Result, uuid=result_id)
    form = RetractionForm(posted(request))
    if result.retracted_at:
        messages.info(request, "This result was retracted already.")
    elif form.is_valid():
        retract(result, form.cleaned_data["reason"])
    else:
        return render(request, "results/retract.html", {"form": form, "result": result})
    return redirect("result", result_id)


@needs(Role.STAFF)
def merge(request: HttpRequest, slug: str) -> HttpResponse:
    hardware = get_object_or_404(Hardware, slug=slug)
    form = MergeForm(posted(request))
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
@needs(Role.STAFF)
def publish_merged(request: HttpRequest, slug: str) -> HttpResponse:
    hardware = get_object_or_404(Hardware, slug=slug)
    publish_merged_hardware(hardware)
    messages.success(request, f"Published the names, prices and details merged into {hardware}.")
    return redirect("hardware", slug)
