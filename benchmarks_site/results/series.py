"""Puts results into their series, and keeps each series pointing at its newest."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import islice
from typing import Any

import msgspec
from django.db.models import OuterRef, Subquery

from benchmarks_site.catalog.lookup import find_or_add, identify_variant
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.catalog.names import runtime_name
from benchmarks_site.catalog.shipped import is_shipped_model
from benchmarks_site.fleet.models import Device, Owner
from benchmarks_site.results.labels import SHAPE_ASSUMED
from benchmarks_site.results.models import Result, Series
from runners.protocol import ResultDocument

_IDS_PER_QUERY = 500


def format_options(options: Mapping[str, str | float | bool]) -> str:
    def spell(value: str | float | bool) -> str:
        return ("on" if value else "off") if isinstance(value, bool) else str(value)

    return ";".join(f"{name}={spell(value)}" for name, value in sorted(options.items()))


def shapes_of(model: Model) -> list[str]:
    """The usual shape first."""
    stored = Series.objects.filter(model=model).order_by("shape").values_list("shape", flat=True)
    return list(dict.fromkeys(filter(None, [model.usual_shape, *stored.distinct()])))


def series_key(fields: Mapping[str, object]) -> str:
    """Keys are stored. Empty fields are left out, so that adding a field splits no series."""
    filled = {name: value for name, value in fields.items() if value}
    return hashlib.sha256(msgspec.json.encode(filled, order="sorted")).hexdigest()


def _asked_options(document: ResultDocument) -> str:
    # An fp16 run that came out as fp32 must not replace the run that was fp32 by choice.
    fell_short = document.precision_requested not in (None, document.precision)
    requested = {"requested": str(document.precision_requested)} if fell_short else {}
    return format_options(document.options | requested)


def _sets_usual_shape(result: Result, model: Model, shape: str) -> bool:
    """The first shape stands, unless only estimates have it: a .tflite puts its channels last."""
    if not model.usual_shape:
        return True
    if shape == model.usual_shape or result.origin == Result.Origin.ESTIMATED:
        return False
    if model.edited or is_shipped_model(model.name):
        return False
    series = Series.objects.filter(model=model, shape=model.usual_shape)
    return set(series.values_list("is_estimate", flat=True).distinct()) == {True}


class SeriesFinder:
    """Remembers what it has looked up, so use one only within one exclusive transaction."""

    def __init__(self) -> None:
        self._model = cache(lambda name: find_or_add(Model, name))
        self._hardware = cache(lambda name: find_or_add(Hardware, name))
        self._variants: dict[bytes, tuple[str, str | None]] = {}
        self._shapes: dict[tuple[int, frozenset[str]], str] = {}
        self._devices: dict[tuple[int, int, str], Device] = {}
        self._series: dict[tuple[object, ...], Series] = {}

    def place(self, result: Result, document: ResultDocument, owner: Owner) -> None:
        """Sets the result's series, and labels what had to be assumed for it."""
        model, hardware = self._model(document.model.name), self._hardware(document.hardware.name)
        shape = self._shape(result, model, document)
        fields = {
            "variant": self._variant(result, model, document),
            "units": document.hardware.units,
            "runtime": runtime_name(document.runtime.name),
            "precision": document.precision,
            "batch": document.batch,
            "suite": document.suite,
            "scenario": document.scenario,
            "concurrency": 1 if document.scenario == "sync" else document.concurrency,
            "rate_per_s": document.rate_per_s,
            "timing_scope": document.timing_scope,
            "options": _asked_options(document),
            "is_estimate": result.origin == Result.Origin.ESTIMATED,
        }
        identity: dict[str, Any] = {
            "key": series_key(fields),
            "owner": owner,
            "device": self._device(owner, hardware, document),
            "model": model,
            "hardware": hardware,
        }
        memo = (shape, *identity.values())
        if memo not in self._series:
            # A series that began before the model had a usual shape is taken to have that one.
            shapes = [shape, ""] if shape == model.usual_shape else [shape]
            series = Series.objects.filter(**identity, shape__in=shapes).order_by("-shape").first()
            if series is None:
                series = Series.objects.create(**identity, **fields, shape=shape)
            elif series.shape != shape:
                Series.objects.filter(pk=series.pk).update(shape=shape)
            self._series[memo] = series
        result.series = self._series[memo]

    def _variant(self, result: Result, model: Model, document: ResultDocument) -> str:
        is_valid = result.status == Result.Status.OK
        memo = msgspec.json.encode([document.model, is_valid])
        if memo not in self._variants:
            self._variants[memo] = identify_variant(model, document.model, remember=is_valid)
        variant, warning = self._variants[memo]
        if warning:
            result.warnings.append(warning)
        return variant

    def _shape(self, result: Result, model: Model, document: ResultDocument) -> str:
        if document.model.shape is None:
            result.notes.append(SHAPE_ASSUMED)
            return model.usual_shape
        shape = self._first_spelling(model, document.model.shape)
        if result.status == Result.Status.OK and _sets_usual_shape(result, model, shape):
            # Another spelling of the name may have its own copy of this row in memory.
            Model.objects.filter(pk=model.pk, usual_shape=model.usual_shape).update(
                usual_shape=shape
            )
            model.refresh_from_db()
        return shape

    def _first_spelling(self, model: Model, shape: str) -> str:
        """Several inputs are the same shape in any order."""
        parts = frozenset(shape.split(";"))
        if len(parts) > 1 and (model.pk, parts) not in self._shapes:
            same = (known for known in shapes_of(model) if frozenset(known.split(";")) == parts)
            self._shapes[model.pk, parts] = next(same, shape)
        return self._shapes.get((model.pk, parts), shape)

    def _device(self, owner: Owner, hardware: Hardware, document: ResultDocument) -> Device | None:
        if document.device is None:
            return None
        memo = (owner.pk, hardware.pk, document.device.fingerprint)
        if memo not in self._devices:
            self._devices[memo], _ = Device.objects.get_or_create(
                owner=owner,
                hardware=hardware,
                fingerprint=document.device.fingerprint,
                defaults={"name": document.device.name or ""},
            )
        return self._devices[memo]


def point_at_newest(series_ids: Iterable[int]) -> None:
    newest = Result.objects.filter(series=OuterRef("pk")).order_by("-measured_at", "-id")
    remaining = iter(set(series_ids))
    while ids := list(islice(remaining, _IDS_PER_QUERY)):
        Series.objects.filter(pk__in=ids).update(
            latest=Subquery(newest.values("pk")[:1]),
            latest_valid=Subquery(newest.filter(status=Result.Status.OK).values("pk")[:1]),
        )
