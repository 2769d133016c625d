"""The routes that agents call."""

from uuid import UUID

import msgspec
from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import View
from benchmarks_site.core.api.bodies import read_body, takes
from benchmarks_site.core.errors import NotYet, Refusal
from benchmarks_site.fleet.authentication import sender, sender_token
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.jobs import leases
from benchmarks_site.jobs.agents import announce, report_full_disk
from benchmarks_site.jobs.models import Attempt, Machine
from benchmarks_site.jobs.runner_rows import RunnerRow, runner_rows
from runners.protocol import job as wire

_MAX_POLL_S = 2


class Runners(msgspec.Struct):
    results: list[RunnerRow]


def _welcome(request: Request) -> Response:
    return Response(wire.Welcome(sender(request).name, min(_MAX_POLL_S, settings.LEASE_S / 4)))


class AgentView(View):
    writer_role = Role.RUNNER


class RunnerList(View):
    @extend_schema(operation_id="list_runners", responses=schema.reply(Runners, "The runners."))
    def get(self, request: Request) -> Response:
        """Lists the machines that agents run on, with their devices and current jobs."""
        return Response(Runners(runner_rows(role_of(request))))


class Announce(AgentView):
    @extend_schema(
        operation_id="announce",
        request=takes(wire.Announcement),
        responses=schema.reply(wire.Welcome, "The devices can be given jobs."),
    )
    def post(self, request: Request) -> Response:
        """Says what devices and software this machine has."""
        announcement = read_body(request, wire.Announcement)
        if announcement.schema_version != wire.JOB_SCHEMA_VERSION:
            raise Refusal(
                "schema_version",
                f"This site speaks version {wire.JOB_SCHEMA_VERSION}. Use its own /runner.pyz.",
            )
        announce(sender_token(request), announcement)
        return _welcome(request)


class ReportFullDisk(AgentView):
    @extend_schema(
        operation_id="report_full_disk",
        request=takes(wire.FullDisk),
        responses=schema.reply(wire.Welcome, "The machine is shown as online, with a full disk."),
    )
    def post(self, request: Request) -> Response:
        """Says that this machine claims no jobs until its disk has room."""
        report_full_disk(sender_token(request), read_body(request, wire.FullDisk))
        return _welcome(request)


class Claim(AgentView):
    @extend_schema(
        operation_id="claim_job",
        request=takes(wire.Claim),
        responses={
            200: schema.reply(wire.Offer, "A job, if one is ready."),
            409: schema.error("The machine must announce itself first."),
        },
    )
    def post(self, request: Request) -> Response:
        """Leases the oldest job that waits for one of this machine's devices."""
        claim = read_body(request, wire.Claim)
        try:
            attempt_id = UUID(claim.attempt)
        except ValueError:
            raise Refusal("attempt", "It must be a UUID.") from None
        machine = Machine.objects.filter(owner=sender(request), key=claim.machine).first()
        if machine is None:
            raise NotYet("machine", "It has not announced itself with this runner's token.")
        leases.mark_seen(machine, sender_token(request))
        offer = msgspec.to_builtins(leases.offer_job(machine, claim, attempt_id))
        # Most replies are to idle agents, and only one that is short of room needs this field.
        if offer["needed_bytes"] is None:
            del offer["needed_bytes"]
        return Response(offer)


def _own_attempt(request: Request, attempt_id: UUID) -> Attempt:
    own = Attempt.objects.filter(machine__owner=sender(request)).select_related("machine")
    attempt = own.filter(uuid=attempt_id).first()
    if attempt is None:
        raise NotFound("This runner has no attempt with this id.")
    leases.mark_seen(attempt.machine, sender_token(request))
    return attempt


class Heartbeat(AgentView):
    @extend_schema(
        operation_id="send_heartbeat",
        request=takes(wire.Heartbeat),
        responses=schema.reply(wire.Orders, "Whether to go on."),
    )
    def post(self, request: Request, id: UUID) -> Response:
        """Renews the lease, and says how far the job has come."""
        return Response(leases.renew(_own_attempt(request, id), read_body(request, wire.Heartbeat)))


class Release(AgentView):
    @extend_schema(
        operation_id="release_job",
        request=takes(wire.Release),
        responses=schema.reply(wire.Orders, "The attempt is over."),
    )
    def post(self, request: Request, id: UUID) -> Response:
        """Gives a job back with no result."""
        leases.release(_own_attempt(request, id), read_body(request, wire.Release))
        return Response(wire.Orders(proceed=False, reason="The attempt is over."))
