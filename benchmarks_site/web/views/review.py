"""Staff approve or reject contributors' results."""

from typing import Any

import msgspec
from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize

from benchmarks_site.fleet.roles import Role
from benchmarks_site.reports.fields import ManyValues, describe_errors
from benchmarks_site.reports.review import previews
from benchmarks_site.results import contributions
from benchmarks_site.web.access import needs
from runners.protocol import MAX_TEXT_CHARS

_PER_PAGE = 100


class DecisionForm(forms.Form):
    chosen = ManyValues(forms.IntegerField(min_value=1, max_value=2**62).clean)
    decision = forms.ChoiceField(choices=[("approve", "Approve"), ("reject", "Reject")])
    reason = forms.CharField(required=False, max_length=MAX_TEXT_CHARS)


def _decide(request: HttpRequest, chosen: list[int], decision: str, reason: str) -> None:
    reviewer, count = request.user.get_username(), 0
    if decision == "reject":
        count = contributions.reject(chosen, reviewer, reason)
    else:
        for contribution_id in chosen:
            try:
                count += contributions.approve(contribution_id, reviewer)
            except contributions.ReviewError as error:
                messages.error(request, str(error))
    done = "Rejected" if decision == "reject" else "Approved"
    messages.success(request, f"{done} {count} result{pluralize(count)}.")


@needs(Role.STAFF)
def review(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        form = DecisionForm(request.POST)
        if not form.is_valid():
            messages.error(request, describe_errors(form.errors))
        elif not form.cleaned_data["chosen"]:
            messages.error(request, "Tick at least one result.")
        else:
            _decide(request, **form.cleaned_data)
        return redirect("review")
    waiting = contributions.pending().select_related("owner")
    page = Paginator(waiting, _PER_PAGE).get_page(request.GET.get("page"))
    context: dict[str, Any] = {"page": page, "previews": previews(list(page))}
    return render(request, "staff/review.html", context | {"tick_all": "all" in request.GET})


@needs(Role.STAFF)
def document(request: HttpRequest, contribution_id: int) -> HttpResponse:
    contribution = get_object_or_404(contributions.pending(), pk=contribution_id)
    text = msgspec.json.format(msgspec.json.encode(contributions.read(contribution).sent))
    return HttpResponse(text, "application/json")
