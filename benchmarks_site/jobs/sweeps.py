"""Checks a request for a sweep, and queues it."""

from collections.abc import Collection, Sequence

import msgspec

from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.catalog.lookup import find, find_or_add
from benchmarks_site.catalog.models import Model
from benchmarks_site.catalog.names import name_key, runtime_name
from benchmarks_site.jobs.errors import NotYet, Refusal
from benchmarks_site.jobs.models import Chore, ModelFile, Station, Sweep
from benchmarks_site.jobs.packer.messages import in_site_words
from benchmarks_site.jobs.planning import plan, start_preparing, usable_stations
from benchmarks_site.jobs.preparing import inspection_of
from runners.effort import EFFORTS
from runners.errors import RunnerError
from runners.models import zoo
from runners.protocol import MAX_COUNT, MAX_TEXT_CHARS, check_name
from runners.sweep import PRECISIONS
from runners.worker.backends import RUNTIMES

MAX_BATCHES = 32


class SweepRequest(msgspec.Struct, forbid_unknown_fields=True):
    """`model` is a name, for its newest upload or else the zoo's model, or a model file's id.
    `from_zoo` passes over the uploads.

    With no precisions or batches, the file's own are used. `shapes` sizes dynamic inputs, as in
    `ids=1x128,mask=1x128`. `devices` are ids from `runners/`; with none, it is all of them.
    """

    model: str | int
    runtimes: list[str] = msgspec.field(default_factory=lambda: ["onnxruntime"])
    precisions: list[str] = []
    batches: list[int] = []
    effort: str = "standard"
    shapes: str = ""
    devices: list[int] = []
    watched: bool = False
    from_zoo: bool = False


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


def zoo_file(zoo_name: str) -> ModelFile:
    about = {"model": find_or_add(Model, zoo_name), "name": zoo_name, "state": Chore.State.READY}
    return ModelFile.objects.get_or_create(zoo_name=zoo_name, defaults=about)[0]


def _file_by_name(name: str, from_zoo: bool) -> ModelFile:
    try:
        check_name("The name", name)
    except ValueError as error:
        raise Refusal("model", str(error)) from None
    model = find(Model, name)
    spellings = {name_key(name), *(model.aliases.values_list("key", flat=True) if model else ())}
    uploads = ModelFile.objects.filter(zoo_name="").order_by("-uploaded_at")
    if from_zoo:
        uploads = uploads.none()
    # Timing an older file instead of the one just sent would be a silent surprise.
    for pending in uploads.filter(state=Chore.State.PENDING):
        if name_key(pending.name) in spellings:
            return pending
    if model and (newest := uploads.filter(model=model, state=Chore.State.READY).first()):
        return newest
    if zoo_name := zoo.find_name(model.name if model else name):
        return zoo_file(zoo_name)
    raise Refusal(
        "model", f"{name!r} has no file. Upload one, or name one of: {', '.join(zoo.NAMES)}."
    )


def _model_file(request: SweepRequest) -> ModelFile:
    model = request.model
    if isinstance(model, str):
        found: ModelFile | None = _file_by_name(model.strip(), request.from_zoo)
    else:
        found = ModelFile.objects.filter(pk=model).first()
    if found is None:
        raise Refusal("model", f"No model file has the id {model}.")
    if found.state == Chore.State.PENDING:
        raise NotYet("model", f"{found.filename} is still being inspected. Try again shortly.")
    if found.state == Chore.State.FAILED:
        raise Refusal("model", found.reason)
    return found


def _check_shapes(model_file: ModelFile, text: str) -> None:
    # Imported here because they bring in onnx, which most requests do without.
    import numpy as np

    from runners.models.shapes import parse_shapes, resolve_shapes
    from runners.models.signature import Input, find_batching

    try:
        check_name("It", text or None, MAX_TEXT_CHARS)
        shapes = parse_shapes([text] if text else [])
        if not model_file.zoo_name:
            inputs = [
                Input(i.name, np.dtype(i.dtype), None if i.dims is None else tuple(i.dims))
                for i in inspection_of(model_file).inputs
            ]
            resolve_shapes(inputs, find_batching(inputs), None, shapes)
    except (RunnerError, ValueError) as error:
        raise Refusal("shapes", in_site_words(str(error).replace(": --shape", ":"))) from None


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
        shapes=request.shapes.strip(),
        is_watched=request.watched,
        created_by=by,
    )
    with exclusive_transaction():
        sweep.model_file = _model_file(request)
        _check_shapes(sweep.model_file, sweep.shapes)
        sweep.save()
        jobs = sum(plan(sweep, station, RUNTIMES) for station in _stations(request.devices))
        sweep.awaits_devices = not (jobs or request.devices)
        sweep.save()
        start_preparing()
    return sweep
