"""Serves the page on which staff retract a result."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from benchmarks_site.core.http import submitted_data
from benchmarks_site.fleet.roles import Role, require_role
from benchmarks_site.results.forms import RetractionForm
from benchmarks_site.results.ingest import retract
from benchmarks_site.results.models import Result


@require_role(Role.STAFF)
def retract_result(request: HttpRequest, result_id: UUID) -> HttpResponse:
    result = get_object_or_404(Result, uuid=result_id)
    form = RetractionForm(submitted_data(request))
    if result.retracted_at:
        messages.info(request, "This result was retracted already.")
    elif form.is_valid():
        retract(result, form.cleaned_data["reason"])
    else:
        return render(request, "results/retract.html", {"form": form, "result": result})
    return redirect("result", result_id)
