"""Serves the API routes that create, list, cancel, retry and move sweeps and their jobs."""

from typing import Annotated

import msgspec
from django import forms
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import (
    PAGING_PARAMETERS,
    BaseApiView,
    check_list_query,
    find_by_id,
    paginate,
)
from benchmarks_site.core.api.bodies import read_body, request_schema
from benchmarks_site.core.bulk import filter_by_ids
from benchmarks_site.core.query_fields import SingleValueField, one_of
from benchmarks_site.fleet.authentication import authenticated_owner
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.jobs import actions, rows, stranded
from benchmarks_site.jobs.models import Job, Sweep
from benchmarks_site.jobs.sweeps import SweepRequest, create_sweep

_SWEEP_REPLY = schema.reply(rows.SweepDetail, "The sweep, with its jobs and what was skipped.")
_JOB_REPLY = schema.reply(rows.JobRow, "The job.")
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
    """Names the device to move jobs to, by an id from `other_devices` or from `runners/`."""

    device: Annotated[int, msgspec.Meta(ge=1, le=2**62)]


class _JobFilter(forms.Form):
    sweep = forms.IntegerField(required=False, min_value=1, max_value=2**62)
    state = SingleValueField(one_of(Job.State.values), "")


def _find_sweep(request: Request, pk: int) -> Sweep:
    return find_by_id(rows.visible_sweeps(role_of(request)), pk, "sweep")


def _job_reply(request: Request, pk: int) -> Response:
    return Response(rows.job_row(find_by_id(rows.jobs_with_details(role_of(request)), pk, "job")))


def _sweep_reply(request: Request, sweep: Sweep, status: int = 200) -> Response:
    return Response(rows.sweep_detail(sweep, role_of(request)), status)


class SweepList(BaseApiView):
    writer_role = Role.MEMBER

    @extend_schema(
        operation_id="list_sweeps",
        parameters=PAGING_PARAMETERS,
        responses=schema.reply(SweepPage, "Sweeps."),
    )
    def get(self, request: Request) -> Response:
        """Lists sweeps, newest first."""
        check_list_query(request)
        sweeps, next_url = paginate(rows.visible_sweeps(role_of(request)), request)
        return Response(SweepPage(rows.sweep_rows(sweeps), next_url))

    @extend_schema(
        operation_id="create_sweep",
        request=request_schema(SweepRequest),
        responses={
            201: _SWEEP_REPLY,
            400: schema.error("A field is wrong."),
            409: schema.error("The model's file is still being inspected."),
        },
    )
    def post(self, request: Request) -> Response:
        """Queues jobs for every device that can run them."""
        sweep = create_sweep(read_body(request, SweepRequest), by=authenticated_owner(request).name)
        return _sweep_reply(request, sweep, 201)


class OneSweep(BaseApiView):
    writer_role = Role.MEMBER

    @extend_schema(operation_id="get_sweep", responses=_SWEEP_REPLY)
    def get(self, request: Request, id: int) -> Response:
        """Returns a sweep's progress."""
        return _sweep_reply(request, _find_sweep(request, id))

    @extend_schema(
        operation_id="watch_sweep", request=request_schema(SweepChange), responses=_SWEEP_REPLY
    )
    def patch(self, request: Request, id: int) -> Response:
        """Sets whether the sweep runs again on a device whose driver or runtime has changed."""
        sweep = _find_sweep(request, id)
        actions.set_watched(sweep, read_body(request, SweepChange).watched)
        return _sweep_reply(request, sweep)


class CancelSweep(BaseApiView):
    writer_role = Role.MEMBER

    @extend_schema(operation_id="cancel_sweep", request=None, responses=_SWEEP_REPLY)
    def post(self, request: Request, id: int) -> Response:
        """Cancels the sweep's queued and running jobs, and stops watching it."""
        sweep = _find_sweep(request, id)
        actions.cancel_sweep(sweep)
        return _sweep_reply(request, sweep)


class RetrySweep(BaseApiView):
    writer_role = Role.MEMBER

    @extend_schema(
        operation_id="retry_sweep", request=None, responses={200: _SWEEP_REPLY, 400: _NOT_QUEUED}
    )
    def post(self, request: Request, id: int) -> Response:
        """Queues the sweep's failed, cancelled and disturbed jobs again.

        Stranded jobs, whose device no longer has an agent, are left as they are.
        """
        sweep = _find_sweep(request, id)
        actions.retry_jobs(sweep.jobs.all())
        return _sweep_reply(request, sweep)


class MoveSweep(BaseApiView):
    writer_role = Role.MEMBER

    @extend_schema(
        operation_id="move_sweep",
        request=request_schema(Move),
        responses={200: _SWEEP_REPLY, 400: _NOT_QUEUED},
    )
    def post(self, request: Request, id: int) -> Response:
        """Moves the sweep's stranded jobs to another device, if it can run them.

        A job is stranded when its own device no longer has an agent.
        """
        sweep = _find_sweep(request, id)
        jobs = stranded.stranded_jobs(sweep.jobs.all())
        actions.move_jobs(sweep, jobs, read_body(request, Move).device)
        return _sweep_reply(request, sweep)


class JobList(BaseApiView):
    @extend_schema(
        operation_id="list_jobs",
        parameters=[
            OpenApiParameter("sweep", int),
            OpenApiParameter("state", str, enum=Job.State.values),
            *PAGING_PARAMETERS,
        ],
        responses=schema.reply(JobPage, "Jobs."),
    )
    def get(self, request: Request) -> Response:
        """Lists jobs, newest first."""
        filters = check_list_query(request, _JobFilter(request.query_params))
        role = role_of(request)
        page, next_url = paginate(rows.visible_jobs(role).filter(**filters).only("pk"), request)
        jobs = filter_by_ids(rows.jobs_with_details(role), (job.pk for job in page)).order_by("-pk")
        return Response(JobPage(list(map(rows.job_row, jobs)), next_url))


class OneJob(BaseApiView):
    @extend_schema(operation_id="get_job", responses=_JOB_REPLY)
    def get(self, request: Request, id: int) -> Response:
        """Returns one job."""
        return _job_reply(request, id)


class CancelJob(BaseApiView):
    writer_role = Role.MEMBER

    @extend_schema(operation_id="cancel_job", request=None, responses=_JOB_REPLY)
    def post(self, request: Request, id: int) -> Response:
        """Cancels the job, if it is queued or running."""
        actions.cancel_jobs(Job.objects.filter(pk=id))
        return _job_reply(request, id)


class RetryJob(BaseApiView):
    writer_role = Role.MEMBER

    @extend_schema(
        operation_id="retry_job", request=None, responses={200: _JOB_REPLY, 400: _NOT_QUEUED}
    )
    def post(self, request: Request, id: int) -> Response:
        """Queues the job again, if it failed, was cancelled or was disturbed."""
        actions.retry_jobs(Job.objects.filter(pk=id))
        return _job_reply(request, id)


class MoveJob(BaseApiView):
    writer_role = Role.MEMBER

    @extend_schema(
        operation_id="move_job",
        request=request_schema(Move),
        responses={200: _JOB_REPLY, 400: _NOT_QUEUED},
    )
    def post(self, request: Request, id: int) -> Response:
        """Queues the job on another device, unless it is running or done."""
        sweep = find_by_id(rows.visible_jobs(role_of(request)), id, "job").sweep
        actions.move_jobs(sweep, sweep.jobs.filter(pk=id), read_body(request, Move).device)
        return _job_reply(request, id)
