"""Lists the machines that agents run on, as the API and the Runners page show them."""

from datetime import datetime

import msgspec
from django.db.models import Prefetch

from benchmarks_site.fleet.roles import Role
from benchmarks_site.jobs.models import (
    Job,
    Machine,
    Station,
)
from benchmarks_site.jobs.planning import lab_owners, usable_stations
from benchmarks_site.jobs.rows import JobRow, job_row, jobs_for
from benchmarks_site.results.visibility import visible_hardware
from runners.protocol.job import (
    NEWEST_JOB_VERSION,
)


class StationRow(msgspec.Struct):
    id: int
    label: str
    hardware: str
    attached: bool
    obstacle: str | None
    runtimes: dict[str, str]
    software: dict[str, str]


class FullDiskRow(msgspec.Struct):
    """`needed_bytes` is null if the agent can't tell how much would be enough."""

    free_bytes: int
    needed_bytes: int | None


class RunnerRow(msgspec.Struct):
    """One machine, or a runner whose agent has yet to call. `jobs` leaves out hidden ones."""

    name: str
    machine: int | None = None
    online: bool = False
    busy: bool = False
    seen_at: datetime | None = None
    version: str | None = None
    # Whether sweeps can ask for something that its agent does not know.
    needs_upgrade: bool = False
    # Set while its agent is online, but takes no jobs for lack of room.
    full_disk: FullDiskRow | None = None
    devices: list[StationRow] = []
    jobs: list[JobRow] = []


def _station_row(station: Station, visible_hardware_ids: set[int]) -> StationRow:
    device = station.as_device()
    is_visible = station.device.hardware_id in visible_hardware_ids
    return StationRow(
        id=station.device_id,
        label=device.label,
        hardware=device.hardware_name if is_visible else "Private hardware",
        attached=station.is_present,
        obstacle=station.obstacle or None,
        runtimes=station.runtimes,
        software=station.software,
    )


def _full_disk(machine: Machine) -> FullDiskRow | None:
    if machine.disk_free_bytes is None or not machine.is_online:
        return None
    return FullDiskRow(machine.disk_free_bytes, machine.disk_needed_bytes)


def runner_rows(role: Role) -> list[RunnerRow]:
    running = Job.objects.filter(state=Job.State.RUNNING)
    busy = set(running.values_list("attempt__machine", flat=True))
    shown = list(jobs_for(role).filter(state=Job.State.RUNNING))
    machines = Machine.objects.prefetch_related(Prefetch("stations", usable_stations()))
    announced = visible_hardware(role).filter(pk__in=Station.objects.values("device__hardware"))
    hardware_ids = set(announced.values_list("pk", flat=True))
    rows = []
    for owner in lab_owners().prefetch_related(Prefetch("machines", machines), "tokens"):
        # A staff token is usually a script's, and no sign of a device.
        is_awaited = role >= Role.MEMBER and not all(t.is_staff for t in owner.tokens.all())
        rows += [
            RunnerRow(
                name=owner.name,
                machine=machine.pk,
                online=machine.is_online,
                busy=machine.pk in busy,
                seen_at=machine.seen_at,
                version=machine.runner_version,
                needs_upgrade=machine.job_version < NEWEST_JOB_VERSION,
                full_disk=_full_disk(machine),
                devices=[_station_row(each, hardware_ids) for each in machine.stations.all()],
                jobs=[
                    job_row(j) for j in shown if j.attempt and j.attempt.machine_id == machine.pk
                ],
            )
            for machine in owner.machines.all()
            if machine.is_online or machine.stations.all()
        ] or ([RunnerRow(owner.name)] if is_awaited else [])
    return sorted(rows, key=lambda row: row.seen_at is None)
