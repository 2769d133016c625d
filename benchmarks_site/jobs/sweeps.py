"""Checks a request for a sweep, and queues it."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Literal

import msgspec

from benchmarks_site.catalog.names import canonical_runtime_name
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.errors import RequestFieldError
from benchmarks_site.jobs.model_choice import (
    check_inputs,
    choose_file,
    clean_text,
    clean_values,
    find_samples,
)
from benchmarks_site.jobs.models import Station, Sweep
from benchmarks_site.jobs.outlines import graph_of_file
from benchmarks_site.jobs.packer.client import FIELD_NAMES
from benchmarks_site.jobs.planning import fit_limits, plan_jobs, start_preparing, usable_stations
from runners.benchmark.configurations import PRECISIONS
from runners.benchmark.effort import EFFORTS
from runners.benchmark.load import NO_PROFILE_UNDER_LOAD, check_rate, rate_problem
from runners.benchmark.options import (
    CHOICE_NAMES,
    Choices,
    OptionError,
    check_choices,
    count_combinations,
    parse_choices,
)
from runners.protocol.result import MAX_COUNT
from runners.setting_names import use_field_names
from runners.worker.runtimes import DEFAULT_RUNTIME, RUNTIMES

_MAX_BATCHES = 32
_MAX_VALUES_PER_OPTION = 32
_MAX_OPTION_CHARS = 200
# This limit applies to each runtime on each device.
_MAX_CONFIGURATIONS = 500


class SweepRequest(msgspec.Struct, forbid_unknown_fields=True):
    """Asks for one model to be timed in every combination of some settings.

    `model` is a model file's id, or a name. A name means its newest upload, or else the zoo's
    model. With `from_zoo`, uploads are ignored.

    If no precisions or batches are given, the file's own are used. `shapes` sizes dynamic inputs,
    as in `ids=1x128,mask=1x128`. `devices` are ids from `runners/`, and the default is all of them.
    With a `rate`, each device is timed under a load of that many requests a second.

    `threads`, `fusion`, `tune` and `options` take what the flags of `run` take. An entry of
    `options` is like `onnxruntime:cuda_graph=off,on`. `values` sets inputs that decide how much
    work is done, as in `sr=16000;scales=0.667,1,0.8`. `inputs` is the hash that `inputs/` returned
    for a file of samples.
    """

    model: str | int
    runtimes: list[str] = msgspec.field(default_factory=lambda: [DEFAULT_RUNTIME])
    precisions: list[str] = []
    batches: list[int] = []
    effort: str = "standard"
    shapes: str = ""
    devices: list[int] = []
    watched: bool = False
    from_zoo: bool = False
    profile: bool = False
    rate: float | None = None
    values: str = ""
    inputs: str = ""
    threads: list[int] = []
    fusion: list[str] = []
    tune: list[int | Literal["auto"]] = []
    options: list[str] = []


def _clean_names(field: str, values: Sequence[str], allowed: Collection[str]) -> list[str]:
    """Returns the values without repeats, and raises if one is not allowed."""
    for value in values:
        if value not in allowed:
            raise RequestFieldError(field, f"{value[:100]!r} is not one of: {', '.join(allowed)}.")
    return list(dict.fromkeys(values))


def _clean_batches(batches: Sequence[int]) -> list[int]:
    for batch in batches:
        if not 1 <= batch <= MAX_COUNT:
            raise RequestFieldError("batches", f"{batch} is not from 1 to {MAX_COUNT}.")
    if len(set(batches)) > _MAX_BATCHES:
        raise RequestFieldError("batches", f"A sweep takes at most {_MAX_BATCHES} sizes.")
    return list(dict.fromkeys(batches))


def _clean_choices(request: SweepRequest, sweep: Sweep) -> Choices:
    """Returns the request's threads, fusion, tuning and runtime settings, once checked."""
    requested = {name: getattr(request, name) for name in CHOICE_NAMES}
    for name, values in requested.items():
        if len(values) > _MAX_VALUES_PER_OPTION:
            raise RequestFieldError(
                name, f"A sweep takes at most {_MAX_VALUES_PER_OPTION} of these."
            )
        if any(len(str(value)) > _MAX_OPTION_CHARS for value in values):
            raise RequestFieldError(name, f"One is longer than {_MAX_OPTION_CHARS} characters.")
    kinds = {(name, kind) for name in sweep.runtimes for kind in RUNTIMES[name].device_kinds}
    try:
        with use_field_names(FIELD_NAMES):
            choices = parse_choices(requested)
            check_choices(choices, kinds)
    except OptionError as error:
        raise RequestFieldError(error.name, f"{error}.") from None
    count = count_combinations(choices) * (len(sweep.precisions) or 1) * (len(sweep.batches) or 1)
    if count > _MAX_CONFIGURATIONS:
        raise RequestFieldError(
            max(choices, key=lambda name: count_combinations({name: choices[name]})),
            f"That makes {count:,} configurations of one runtime on one device, and the limit is "
            f"{_MAX_CONFIGURATIONS}. Split it into several sweeps.",
        )
    return choices


def _check_load(sweep: Sweep, rate_per_s: float) -> None:
    try:
        check_rate(rate_per_s)
    except ValueError as error:
        raise RequestFieldError("rate", str(error)) from None
    if sweep.profile:
        raise RequestFieldError("profile", NO_PROFILE_UNDER_LOAD)
    # Only the smallest batch must suit the rate. Planning skips larger ones that it can't fill.
    if reason := rate_problem(rate_per_s, min(sweep.batches, default=1), EFFORTS[sweep.effort]):
        raise RequestFieldError("rate", reason)


def _find_stations(device_ids: Sequence[int]) -> list[Station]:
    """Returns the devices with these ids, or all usable devices if there are no ids."""
    stations = {station.device_id: station for station in usable_stations()}
    for device_id in device_ids:
        if device_id not in stations:
            raise RequestFieldError("devices", f"No runner has a device with the id {device_id}.")
    return [stations[device_id] for device_id in dict.fromkeys(device_ids or stations)]


def create_sweep(request: SweepRequest, *, by: str) -> Sweep:
    """Checks a request, saves the sweep, and queues its jobs. `by` names who asked for it."""
    if not request.runtimes:
        raise RequestFieldError("runtimes", f"Name at least one of: {', '.join(RUNTIMES)}.")
    sweep = Sweep(
        runtimes=_clean_names(
            "runtimes", list(map(canonical_runtime_name, request.runtimes)), RUNTIMES
        ),
        precisions=_clean_names("precisions", list(map(str.lower, request.precisions)), PRECISIONS),
        batches=_clean_batches(request.batches),
        effort=_clean_names("effort", [request.effort], EFFORTS)[0],
        shapes=clean_text("shapes", request.shapes),
        samples_sha256=request.inputs,
        input_values=clean_values(request.values),
        profile=request.profile,
        rate_per_s=request.rate,
        is_watched=request.watched,
        created_by=by,
    )
    sweep.choices = _clean_choices(request, sweep)
    if request.rate is not None:
        _check_load(sweep, request.rate)
    sweep.model_file = choose_file(request.model, request.from_zoo)
    stations = _find_stations(request.devices)
    samples = [find_samples(request.inputs)] if request.inputs else []
    check_inputs(sweep)
    if any(map(fit_limits, stations)):
        # Planning checks the stored graph against the devices' limits. A model whose graph can't
        # be built may still run, so it just goes without that check.
        with suppress(RequestFieldError):
            graph_of_file(sweep.model_file, sweep.shapes)
    with exclusive_transaction():
        # The file may have been removed meanwhile, and planning would bring its workloads back.
        choose_file(sweep.model_file.pk).files.add(*samples)
        sweep.save()
        job_count = sum(plan_jobs(sweep, station, RUNTIMES) for station in stations)
        sweep.awaits_devices = not (job_count or request.devices)
        sweep.save()
        start_preparing()
    return sweep
