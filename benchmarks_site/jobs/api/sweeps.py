"""Sweeps and their jobs."""

from typing import Annotated

import msgspec
from django import forms
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import PAGING, View, check_list_query, find_by_id, page_of
from benchmarks_site.core.api.bodies import read_body, takes
from benchmarks_site.core.bulk import with_ids
from benchmarks_site.core.query_fields import OneValue, one_of
from benchmarks_site.fleet.authentication import sender
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.jobs import actions, rows, stranded
from benchmarks_site.jobs.models import Job, Sweep
from benchmarks_site.jobs.sweeps import SweepRequest, create_sweep

_SWEEP = schema.reply(rows.SweepDetail, "The sweep, with its jobs and what was skipped.")
_JOB = schema.reply(rows.JobRow, "The job.")
_NOT_QUEUED = schema.error("Nothing could be queued. The reply says why.")


class SweepPage(msgspec.Struct):
    results: list[rows.SweepRow]
    next: str | None


class JobPage(msgspec.Struct):
    results: list[rows.JobRow]
    next: str | None


class SweepChange(msgspec.Struct, forbid_unknown_fields=True):
    watched: bool


class Move(msgspec.Struct, forbid_unknown_fields=True):
    """`device` is an id from the sweep's `other_devices`, or from `runners/`."""

    device: Annotated[int, msgspec.Meta(ge=1, le=2**62)]


class _JobFilter(forms.Form):
    sweep = forms.IntegerField(required=False, min_value=1, max_value=2**62)
    state = OneValue(one_of(Job.State.values), "")


def _sweep(request: Request, pk: int) -> Sweep:
    return find_by_id(rows.sweeps_for(role_of(request)), pk, "sweep")


def _job_reply(request: Request, pk: int) -> Response:
    return Response(rows.job_row(find_by_id(rows.jobs_for(role_of(request)), pk, "job")))


def _sweep_reply(request: Request, sweep: Sweep, status: int = 200) -> Response:
    return Response(rows.sweep_detail(sweep, role_of(request)), status)


class SweepList(View):
    writer_role = Role.MEMBER

    @extend_schema(
        operation_id="list_sweeps", parameters=PAGING, responses=schema.reply(SweepPage, "Sweeps.")
    )
    def get(self, request: Request) -> Response:
        """Lists sweeps, newest first."""
        check_list_query(request)
        found, next_url = page_of(rows.sweeps_for(role_of(request)), request)
        return Response(SweepPage(rows.sweep_rows(found), next_url))

    @extend_schema(
        operation_id="create_sweep",
        request=takes(SweepRequest),
        responses={
            201: _SWEEP,
            400: schema.error("A field is wrong."),
            409: schema.error("The model's file is still being inspected."),
        },
    )
    def post(self, request: Request) -> Response:
        """Queues jobs for every device that can run them."""
        sweep = create_sweep(read_body(request, SweepRequest), by=sender(request).name)
        return _sweep_reply(request, sweep, 201)


class OneSweep(View):
    writer_role = Role.MEMBER

    @extend_schema(operation_id="get_sweep", responses=_SWEEP)
    def get(self, request: Request, id: int) -> Response:
        """Gives a sweep's progress."""
        return _sweep_reply(request, _sweep(request, id))

    @extend_schema(operation_id="watch_sweep", request=takes(SweepChange), responses=_SWEEP)
    def patch(self, request: Request, id: int) -> Response:
        """A watched sweep runs again on a device whose driver or runtime has changed."""
        sweep = _sweep(request, id)
        actions.set_watched(sweep, read_body(request, SweepChange).watched)
        return _sweep_reply(request, sweep)


class CancelSweep(View):
    writer_role = Role.MEMBER

    @extend_schema(operation_id="cancel_sweep", request=None, responses=_SWEEP)
    def post(self, request: Request, id: int) -> Response:
        """Cancels its queued and running jobs, and stops watching it."""
        actions.cancel_sweep(sweep := _sweep(request, id))
        return _sweep_reply(request, sweep)


class RetrySweep(View):
    writer_role = Role.MEMBER

    @extend_schema(
        operation_id="retry_sweep", request=None, responses={200: _SWEEP, 400: _NOT_QUEUED}
    )
    def post(self, request: Request, id: int) -> Response:
        """Queues its failed, cancelled and disturbed jobs again, except those that are stranded."""
        actions.retry((sweep := _sweep(request, id)).jobs.all())
        return _sweep_reply(request, sweep)


class MoveSweep(View):
    writer_role = Role.MEMBER

    @extend_schema(
        operation_id="move_sweep", request=takes(Move), responses={200: _SWEEP, 400: _NOT_QUEUED}
    )
    def post(self, request: Request, id: int) -> Response:
        """Queues on another device those of its stranded jobs that the device can run."""
        sweep = _sweep(request, id)
        actions.move(sweep, stranded.stranded(sweep.jobs.all()), read_body(request, Move).device)
        return _sweep_reply(request, sweep)


class JobList(View):
    @extend_schema(
        operation_id="list_jobs",
        parameters=[
            OpenApiParameter("sweep", int),
            OpenApiParameter("state", str, enum=Job.State.values),
            *PAGING,
        ],
        responses=schema.reply(JobPage, "Jobs."),
    )
    def get(self, request: Request) -> Response:
        """Lists jobs, newest first."""
        filters = check_list_query(request, _JobFilter(request.query_params))
        role = role_of(request)
        page, next_url = page_of(rows.visible_jobs(role).filter(**filters).only("pk"), request)
        found = with_ids(rows.jobs_for(role), (job.pk for job in page)).order_by("-pk")
        return Response(JobPage(list(map(rows.job_row, found)), next_url))


class OneJob(View):
    @extend_schema(operation_id="get_job", responses=_JOB)
    def get(self, request: Request, id: int) -> Response:
        """Gives one job."""
        return _job_reply(request, id)


class CancelJob(View):
    writer_role = Role.MEMBER

    @extend_schema(operation_id="cancel_job", request=None, responses=_JOB)
    def post(self, request: Request, id: int) -> Response:
        """Cancels the job, if it is queued or running."""
        actions.cancel(Job.objects.filter(pk=id))
        return _job_reply(request, id)


class RetryJob(View):
    writer_role = Role.MEMBER

    @extend_schema(operation_id="retry_job", request=None, responses={200: _JOB, 400: _NOT_QUEUED})
    def post(self, request: Request, id: int) -> Response:
        """Queues the job again, if it failed, was cancelled or was disturbed."""
        actions.retry(Job.objects.filter(pk=id))
        return _job_reply(request, id)


class MoveJob(View):
    writer_role = Role.MEMBER

    @extend_schema(
        operation_id="move_job", request=takes(Move), responses={200: _JOB, 400: _NOT_QUEUED}
    )
    def post(self, request: Request, id: int) -> Response:
        """Queues the job on another device, unless it is running or done."""
        sweep = find_by_id(rows.visible_jobs(role_of(request)), id, "job").sweep
        actions.move(sweep, sweep.jobs.filter(pk=id), read_body(request, Move).device)
        return _job_reply(request, id)
