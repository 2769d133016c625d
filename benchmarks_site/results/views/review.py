"""Staff approve or reject contributors' results, and a contributor sees how that went."""

from typing import Any

import msgspec
from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.views.decorators.cache import never_cache

from benchmarks_site.core.query_fields import ManyValues, describe_errors
from benchmarks_site.fleet.roles import Role, needs
from benchmarks_site.results import contributions
from benchmarks_site.results.models import Contribution
from benchmarks_site.results.review import (
    contribution_rows,
    own_contributions,
    previews,
    token_for_key,
)
from runners.protocol.result import MAX_TEXT_CHARS

_PER_PAGE = 100
_DONE = {
    "approve": "Approved",
    "publish": "Approved",
    "reject": "Rejected",
    "undo": "Took back the rejection of",
}


class DecisionForm(forms.Form):
    chosen = ManyValues(forms.IntegerField(min_value=1, max_value=2**62).clean)
    decision = forms.ChoiceField(choices=[(name, name) for name in _DONE])
    reason = forms.CharField(required=False, max_length=MAX_TEXT_CHARS)


def _decide(request: HttpRequest, chosen: list[int], decision: str, reason: str) -> None:
    reviewer, count = request.user.get_username(), 0
    if decision == "reject":
        count = contributions.reject(chosen, reviewer, reason)
    elif decision == "undo":
        count = contributions.undo_rejections(chosen)
    else:
        for contribution_id in chosen:
            try:
                count += contributions.approve(
                    contribution_id, reviewer, public=decision == "publish"
                )
            except contributions.ReviewError as error:
                messages.error(request, str(error))
    published = " Any new model names are now public." * (decision == "publish" and count > 0)
    messages.success(request, f"{_DONE[decision]} {count} result{pluralize(count)}.{published}")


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
    shows_rejected = "rejected" in request.GET
    listed = contributions.rejected() if shows_rejected else contributions.pending()
    page = Paginator(listed.select_related("owner"), _PER_PAGE).get_page(request.GET.get("page"))
    context: dict[str, Any] = {"page": page, "previews": previews(list(page))}
    context |= {"tick_all": "all" in request.GET, "shows_rejected": shows_rejected}
    context["has_new_names"] = any(item.model is None for item in context["previews"])
    return render(request, "results/review.html", context)


@needs(Role.STAFF)
def document(request: HttpRequest, contribution_id: int) -> HttpResponse:
    held = Contribution.objects.exclude(state=Contribution.State.APPROVED)
    contribution = get_object_or_404(held, pk=contribution_id)
    text = msgspec.json.format(msgspec.json.encode(contributions.read(contribution).sent))
    return HttpResponse(text, "application/json")


@never_cache
def contributors_page(request: HttpRequest, key: str) -> HttpResponse:
    """Shows a contributor its results. It has no account, so the address stands for its token."""
    token = token_for_key(key)
    if token is None:
        raise Http404
    own = own_contributions(token)
    page = Paginator(own, _PER_PAGE).get_page(request.GET.get("page"))
    context = {"owner": token.owner, "page": page, "rows": contribution_rows(list(page), token)}
    return render(request, "results/contributions.html", context)
