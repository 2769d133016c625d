"""Records what agents announce, and lists their machines for the API and the pages.

When a device comes back with other software, its watched sweeps are run again.
"""

from collections.abc import Mapping
from contextlib import suppress

from django.db.models import Q
from django.utils import timezone

from benchmarks_site.catalog.lookup import find_or_add
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.errors import Refusal
from benchmarks_site.fleet.models import Device, Token
from benchmarks_site.jobs.leases import mark_seen, record_disk
from benchmarks_site.jobs.models import (
    Machine,
    Station,
    Sweep,
)
from benchmarks_site.jobs.outlines import graph_of_file
from benchmarks_site.jobs.planning import plan, start_preparing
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
