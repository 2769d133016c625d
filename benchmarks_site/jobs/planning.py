"""Turns a sweep into jobs for one device. Call it within an exclusive transaction."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from benchmarks_site.core.models import Chore
from benchmarks_site.estimates.fit import Graph, Target, check_fit
from benchmarks_site.estimates.targets import target_of
from benchmarks_site.fleet.models import Owner, Token
from benchmarks_site.fleet.tokens import active_tokens
from benchmarks_site.jobs import storage, tasks
from benchmarks_site.jobs.models import Job, Skip, Station, Sweep, Workload
from benchmarks_site.jobs.outlines import stored_graph
from benchmarks_site.results.options import spell_options
from runners.benchmark import configurations as combinations
from runners.benchmark.effort import EFFORTS
from runners.benchmark.load import rate_obstacle
from runners.benchmark.options import make_sweep
from runners.protocol.job import JOB_SCHEMA_VERSION, OPTIONS_JOB_VERSION
from runners.worker.runtimes import RUNTIMES


def _lab_tokens() -> QuerySet[Token]:
    return active_tokens().filter(needs_approval=False)


def lab_owners() -> QuerySet[Owner]:
    """Those with a token that can take jobs."""
    return Owner.objects.filter(pk__in=_lab_tokens().values("owner"))


def usable_stations() -> QuerySet[Station]:
    """Returns the devices whose agents' tokens still work. Jobs wait for those that are offline."""
    works = Q(machine__token=None) | Q(machine__token__in=_lab_tokens())
    stations = Station.objects.filter(works, machine__owner__in=lab_owners())
    return stations.select_related("machine", "device__owner", "device__hardware")


def _lacks_something(workload: Workload) -> bool:
    has_no_reference = bool(workload.document and workload.document.get("excuse"))
    return has_no_reference or not all(map(storage.exists, workload.files.all()))


def prepare_again_if_lacking(workload: Workload) -> None:
    """The cause may have passed, as a full disk does, or a site's lack of ONNX Runtime."""
    states = [Chore.State.FAILED]
    # Jobs that have it already keep it as it is.
    if not workload.jobs.filter(state__in=Job.OPEN).exists() and _lacks_something(workload):
        states.append(Chore.State.READY)
    Workload.objects.filter(pk=workload.pk, state__in=states).update(
        state=Chore.State.PENDING, reason="", tries=0, sent_at=None, taken_until=None
    )


def start_preparing() -> None:
    transaction.on_commit(tasks.send_chores)


def _obstacle(station: Station, runtime: str) -> str | None:
    kinds = RUNTIMES[runtime].device_kinds
    if station.kind not in kinds:
        return f"{runtime} runs on {', '.join(kinds)}, and not on {station.kind}."
    if not station.is_present:
        return "The device was not attached when its agent last reported."
    if station.obstacle:
        return station.obstacle
    if runtime not in station.runtimes:
        return f"The agent has no {runtime} for it. {station.problems.get(runtime, '')}".strip()
    return None


def _load_obstacle(sweep: Sweep, runtime: str) -> str | None:
    if sweep.rate_per_s is not None and RUNTIMES[runtime].times_itself:
        return combinations.times_itself(runtime)
    return None


def _too_few_arrivals(sweep: Sweep, batch: int | None) -> str | None:
    if sweep.rate_per_s is None:
        return None
    return rate_obstacle(sweep.rate_per_s, batch or 1, EFFORTS[sweep.effort])


def limits_of(station: Station) -> Target | None:
    target = target_of(station.device.hardware)
    if station.memory_bytes:
        return replace(target, memory_bytes=station.memory_bytes)
    return target if target.memory_bytes or target.rules == "ncs" else None


def misfit(
    graph: Graph | None, limits: Target | None, asked: combinations.Configuration
) -> str | None:
    if graph is None or limits is None or (graph.batch is None and asked.batch not in (None, 1)):
        return None
    fit = check_fit(graph, limits, limits.precision or asked.precision, asked.batch)
    failed = [limit.detail for limit in fit.limits if limit.verdict == "fail"]
    return f"At batch {fit.batch} it can't fit. {failed[0]}" if failed else None


def _job_version(sweep: Sweep, options: dict[str, str]) -> int:
    """Returns the oldest version that will do, so that an older agent gets all that it can run."""
    if options or sweep.input_values or sweep.samples_sha256:
        return OPTIONS_JOB_VERSION
    return JOB_SCHEMA_VERSION


def runtime_obstacle(sweep: Sweep, station: Station, runtime: str) -> str | None:
    """Says why the device can run nothing of the sweep on this runtime, if that is so."""
    return _obstacle(station, runtime) or _load_obstacle(sweep, runtime)


def configuration_obstacle(
    sweep: Sweep, station: Station, configuration: combinations.Configuration
) -> str | None:
    """Says why the device can't run a configuration. It does not check that the model fits."""
    return (
        configuration.obstacle(sweep.model_file.precision)
        or configuration.version_obstacle(lambda: station.runtimes[configuration.runtime])
        or _too_few_arrivals(sweep, configuration.batch)
    )


def workload_for(
    sweep: Sweep, station: Station, configuration: combinations.Configuration
) -> tuple[Workload, int]:
    """Returns the workload that the device needs, and the version of a job that uses it."""
    variant = configuration.variant_name(
        sweep.model_file.precision, lambda: station.runtimes[configuration.runtime]
    )
    workload, _ = Workload.objects.get_or_create(
        model_file=sweep.model_file,
        batch=configuration.batch,
        shapes=sweep.shapes,
        input_values=sweep.input_values,
        samples_sha256=sweep.samples_sha256,
        variant=configuration.conversion(variant) if variant else "",
    )
    prepare_again_if_lacking(workload)
    version = _job_version(sweep, spell_options(configuration.asked()))
    return workload, max(version, workload.job_version)


def _plan_runtime(sweep: Sweep, station: Station, runtime: str, cause: str) -> int:
    target: dict[str, Any] = {"sweep": sweep, "device": station.device, "runtime": runtime}
    Skip.objects.filter(**target).delete()
    if reason := runtime_obstacle(sweep, station, runtime):
        Skip.objects.create(**target, reason=reason)
        return 0
    count, limits = 0, limits_of(station)
    graph = stored_graph(sweep.model_file, sweep.shapes) if limits else None
    asked = make_sweep(
        [(runtime, station.as_device())],
        sweep.choices,
        precisions=sweep.precisions or [None],
        batches=sweep.batches or [None],
    )
    for configuration in asked.configurations():
        precision = configuration.precision or ""
        reason = configuration_obstacle(sweep, station, configuration)
        if reason := reason or misfit(graph, limits, configuration):
            Skip.objects.get_or_create(**target, precision=precision, reason=reason)
            continue
        workload, version = workload_for(sweep, station, configuration)
        job, options = {**target, "precision": precision}, spell_options(configuration.asked())
        queued = Job.objects.filter(**job, workload__batch=workload.batch, state=Job.State.QUEUED)
        # SQLite compares JSON as text, which differs after a restore from PostgreSQL.
        same = [pk for pk, stored in queued.values_list("pk", "options") if stored == options]
        waiting = queued.filter(pk__in=same)
        # One that is still queued will run with the new software anyway.
        if not waiting.update(workload=workload, version=version):
            Job.objects.create(
                **job, options=options, workload=workload, version=version, cause=cause
            )
        count += 1
    return count


def plan(sweep: Sweep, station: Station, runtimes: Collection[str], cause: str = "") -> int:
    """Returns how many jobs now wait."""
    wanted = [runtime for runtime in sweep.runtimes if runtime in runtimes]
    return sum(_plan_runtime(sweep, station, runtime, cause) for runtime in wanted)
