"""Records what agents announce, and lists their machines for the API and the pages.

When a device comes back with other software, its watched sweeps are run again.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

import msgspec
from django.db.models import Prefetch, Q
from django.utils import timezone

from benchmarks_site.catalog.lookup import find_or_add
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.errors import Refusal
from benchmarks_site.fleet.models import Device, Token
from benchmarks_site.fleet.roles import Role
from benchmarks_site.jobs.leases import mark_seen, record_disk
from benchmarks_site.jobs.models import (
    Job,
    Machine,
    Station,
    Sweep,
)
from benchmarks_site.jobs.outlines import graph_of_file
from benchmarks_site.jobs.planning import lab_owners, plan, start_preparing, usable_stations
from benchmarks_site.jobs.rows import JobRow, job_row, jobs_for
from benchmarks_site.results.visibility import visible_hardware
from runners.protocol.job import (
    NEWEST_JOB_VERSION,
    AnnouncedDevice,
    Announcement,
    FullDisk,
)


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str]:
    return {
        name: f"{name} {before.get(name, 'none')} → {version}"
        for name, version in after.items()
        if before.get(name) != version
    }


def _rerun_watched(station: Station, before: Station) -> None:
    new_runtimes = _changes(before.runtimes, station.runtimes)
    # What was not reported before is a newer agent's doing, and no change to the device.
    known = {name: value for name, value in station.software.items() if name in before.software}
    new_software = _changes(before.software, known)
    if not (new_runtimes or new_software):
        return
    device = station.device
    covered = Q(pk__in=device.jobs.values("sweep")) | Q(pk__in=device.skips.values("sweep"))
    for sweep in Sweep.objects.filter(covered, is_watched=True, awaits_devices=False):
        for runtime in station.runtimes:
            causes = list(filter(None, [new_runtimes.get(runtime), *new_software.values()]))
            if causes:
                plan(sweep, station, [runtime], ", ".join(causes))


def _record(machine: Machine, announced: AnnouncedDevice) -> Station:
    hardware = find_or_add(Hardware, announced.hardware_name, private=True)
    device, _ = Device.objects.get_or_create(
        owner=machine.owner, hardware=hardware, fingerprint=announced.fingerprint
    )
    before = Station.objects.filter(device=device).first()
    station = Station(
        pk=before.pk if before else None,
        device=device,
        machine=machine,
        kind=announced.kind,
        index=announced.index,
        runtimes=announced.runtimes,
        software=announced.software,
        problems=announced.problems,
        obstacle=announced.obstacle or "",
        memory_bytes=announced.memory_bytes,
    )
    station.save()
    Device.objects.filter(pk=device.pk, name="").update(name=station.as_device().label)
    if before:
        _rerun_watched(station, before)
    return station


def _outline_waiting_sweeps() -> None:
    """Planning can then tell what fits, without the wait inside its transaction."""
    for sweep in Sweep.objects.filter(awaits_devices=True):
        with suppress(Refusal):
            graph_of_file(sweep.model_file, sweep.shapes)


def announce(token: Token, announcement: Announcement) -> None:
    if any(device.kind != "cpu" for device in announcement.devices):
        _outline_waiting_sweeps()
    with exclusive_transaction():
        machine, _ = Machine.objects.update_or_create(
            owner=token.owner,
            key=announcement.machine,
            defaults={
                "runner_version": announcement.runner_version,
                "job_version": announcement.job_version,
                "seen_at": timezone.now(),
                "token": token,
            },
        )
        machine.stations.update(is_present=False)
        stations = [_record(machine, announced) for announced in announcement.devices]
        for sweep in Sweep.objects.filter(awaits_devices=True):
            if sum(plan(sweep, station, sweep.runtimes) for station in stations):
                sweep.awaits_devices = False
                sweep.save(update_fields=["awaits_devices"])
        start_preparing()


def report_full_disk(token: Token, report: FullDisk) -> None:
    """The machine may be new, because an agent needs some room even to find its devices."""
    about = {"runner_version": report.runner_version, "seen_at": timezone.now(), "token": token}
    machine, _ = Machine.objects.get_or_create(
        owner=token.owner, key=report.machine, defaults={**about, "job_version": NEWEST_JOB_VERSION}
    )
    mark_seen(machine, token)
    record_disk(machine, report.free_bytes, report.needed_bytes)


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
