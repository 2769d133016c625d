"""The runners, and adding or forgetting one."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from benchmarks_site.core.http import is_local, posted, site_url
from benchmarks_site.fleet.models import Token
from benchmarks_site.fleet.roles import Role, account_of, needs, role_of
from benchmarks_site.fleet.tokens import issue_token
from benchmarks_site.jobs.actions import forget_machine
from benchmarks_site.jobs.agents import runner_rows
from benchmarks_site.jobs.forms import RunnerForm
from benchmarks_site.jobs.models import Machine
from benchmarks_site.submissions.repeats import keep_for_repeats
from runners.bundle import runner_pyz


def runner_list(request: HttpRequest) -> HttpResponse:
    return render(request, "jobs/runners.html", {"runners": runner_rows(role_of(request))})


@never_cache
@needs(Role.STAFF)
def new_runner(request: HttpRequest) -> HttpResponse:
    form = RunnerForm(posted(request))
    if not form.is_valid():
        status = 400 if form.errors else 200
        return render(request, "jobs/runner_new.html", {"form": form}, status=status)
    given = form.cleaned_data
    url = site_url(request)
    _, secret = issue_token(
        given["name"],
        needs_approval=given["contributor"],
        by=account_of(request),
        made_with=Token.MadeWith.PAGE,
    )
    context = {
        **given,
        "secret": secret,
        "url": url,
        "is_local": is_local(url),
    }
    return keep_for_repeats(render(request, "jobs/runner_token.html", context))


@require_POST
@needs(Role.STAFF)
def forget(request: HttpRequest, machine_id: int) -> HttpResponse:
    count = forget_machine(get_object_or_404(Machine, pk=machine_id))
    messages.info(request, f"Forgot the machine, and cancelled {count} job{pluralize(count)}.")
    return redirect("runner-list")


def runner(request: HttpRequest) -> HttpResponse:
    headers = {"Content-Disposition": 'attachment; filename="runner.pyz"'}
    return HttpResponse(runner_pyz(), "application/octet-stream", headers=headers)
