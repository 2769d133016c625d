"""Checks a request for a sweep, and queues it."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Literal

import msgspec

from benchmarks_site.catalog.names import runtime_name
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.errors import Refusal
from benchmarks_site.jobs.model_choice import (
    check_inputs,
    choose_file,
    find_samples,
    read_text,
    read_values,
)
from benchmarks_site.jobs.models import Station, Sweep
from benchmarks_site.jobs.outlines import graph_of_file
from benchmarks_site.jobs.packer.client import FIELD_NAMES
from benchmarks_site.jobs.planning import limits_of, plan, start_preparing, usable_stations
from runners.benchmark.configurations import PRECISIONS
from runners.benchmark.effort import EFFORTS
from runners.benchmark.load import NO_PROFILE, check_rate, rate_obstacle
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

MAX_BATCHES = 32
MAX_VALUES_PER_OPTION = 32
MAX_OPTION_CHARS = 200
# For one runtime on one device.
MAX_CONFIGURATIONS = 500


class SweepRequest(msgspec.Struct, forbid_unknown_fields=True):
    """`model` is a name, for its newest upload or else the zoo's model, or a model file's id.
    `from_zoo` passes over the uploads.

    With no precisions or batches, the file's own are used. `shapes` sizes dynamic inputs, as in
    `ids=1x128,mask=1x128`. `devices` are ids from `runners/`; with none, it is all of them.
    With a `rate`, each device is timed under a load of so many requests a second.

    `threads`, `fusion`, `tune` and `options` take what the flags of `run` take, and every
    combination is timed. An entry of `options` is like `onnxruntime:cuda_graph=off,on`. `values`
    sets inputs that decide how much work is done, as in `sr=16000;scales=0.667,1,0.8`.
    `inputs` is the hash that `inputs/` gave for a file of samples.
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


def _among(field: str, values: Sequence[str], allowed: Collection[str]) -> list[str]:
    for value in values:
        if value not in allowed:
            raise Refusal(field, f"{value[:100]!r} is not one of: {', '.join(allowed)}.")
    return list(dict.fromkeys(values))


def _batches(batches: Sequence[int]) -> list[int]:
    for batch in batches:
        if not 1 <= batch <= MAX_COUNT:
            raise Refusal("batches", f"{batch} is not from 1 to {MAX_COUNT}.")
    if len(set(batches)) > MAX_BATCHES:
        raise Refusal("batches", f"A sweep takes at most {MAX_BATCHES} sizes.")
    return list(dict.fromkeys(batches))


def _choices(request: SweepRequest, sweep: Sweep) -> Choices:
    given = {name: getattr(request, name) for name in CHOICE_NAMES}
    for name, values in given.items():
        if len(values) > MAX_VALUES_PER_OPTION:
            raise Refusal(name, f"A sweep takes at most {MAX_VALUES_PER_OPTION} of these.")
        if any(len(str(value)) > MAX_OPTION_CHARS for value in values):
            raise Refusal(name, f"One is longer than {MAX_OPTION_CHARS} characters.")
    kinds = {(name, kind) for name in sweep.runtimes for kind in RUNTIMES[name].device_kinds}
    try:
        with use_field_names(FIELD_NAMES):
            choices = parse_choices(given)
            check_choices(choices, kinds)
    except OptionError as error:
        raise Refusal(error.name, f"{error}.") from None
    count = count_combinations(choices) * (len(sweep.precisions) or 1) * (len(sweep.batches) or 1)
    if count > MAX_CONFIGURATIONS:
        raise Refusal(
            max(choices, key=lambda name: count_combinations({name: choices[name]})),
            f"That makes {count:,} configurations of one runtime on one device, and the limit is "
            f"{MAX_CONFIGURATIONS}. Split it into several sweeps.",
        )
    return choices


def _check_load(sweep: Sweep, rate_per_s: float) -> None:
    try:
        check_rate(rate_per_s)
    except ValueError as error:
        raise Refusal("rate", str(error)) from None
    if sweep.profile:
        raise Refusal("profile", NO_PROFILE)
    # Larger batches that the rate can't fill are only skipped.
    if reason := rate_obstacle(rate_per_s, min(sweep.batches, default=1), EFFORTS[sweep.effort]):
        raise Refusal("rate", reason)


def _stations(device_ids: Sequence[int]) -> list[Station]:
    stations = {station.device_id: station for station in usable_stations()}
    for device_id in device_ids:
        if device_id not in stations:
            raise Refusal("devices", f"No runner has a device with the id {device_id}.")
    return [stations[device_id] for device_id in dict.fromkeys(device_ids or stations)]


def create_sweep(request: SweepRequest, *, by: str) -> Sweep:
    if not request.runtimes:
        raise Refusal("runtimes", f"Name at least one of: {', '.join(RUNTIMES)}.")
    sweep = Sweep(
        runtimes=_among("runtimes", list(map(runtime_name, request.runtimes)), RUNTIMES),
        precisions=_among("precisions", list(map(str.lower, request.precisions)), PRECISIONS),
        batches=_batches(request.batches),
        effort=_among("effort", [request.effort], EFFORTS)[0],
        shapes=read_text("shapes", request.shapes),
        samples_sha256=request.inputs,
        input_values=read_values(request.values),
        profile=request.profile,
        rate_per_s=request.rate,
        is_watched=request.watched,
        created_by=by,
    )
    sweep.choices = _choices(request, sweep)
    if request.rate is not None:
        _check_load(sweep, request.rate)
    sweep.model_file = choose_file(request.model, request.from_zoo)
    stations = _stations(request.devices)
    samples = [find_samples(request.inputs)] if request.inputs else []
    check_inputs(sweep)
    if any(map(limits_of, stations)):
        # A graph that can't be outlined may still run, so it is only left unchecked.
        with suppress(Refusal):
            graph_of_file(sweep.model_file, sweep.shapes)
    with exclusive_transaction():
        # It may have been removed meanwhile, and planning would bring its workloads back.
        choose_file(sweep.model_file.pk).files.add(*samples)
        sweep.save()
        jobs = sum(plan(sweep, station, RUNTIMES) for station in stations)
        sweep.awaits_devices = not (jobs or request.devices)
        sweep.save()
        start_preparing()
    return sweep
