"""Puts results into their series, and keeps each series pointing at its newest results."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from django.db import connection

from benchmarks_site.catalog.lookup import find_or_add_all
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.core.bulk import VALUES_PER_QUERY, batches, update_texts
from benchmarks_site.fleet.models import Device
from benchmarks_site.results.evaluation import NewResult, SeriesFields, with_key
from benchmarks_site.results.model_variants import Shapes, identify_variant
from benchmarks_site.results.models import Result, Series
from runners.protocol import result as protocol


def _newest(column: str, condition: str = "TRUE", skip: int = 0) -> str:
    return (
        f"(SELECT {column} FROM results_result WHERE series_id = results_series.id AND {condition} "
        f"ORDER BY measured_at DESC, id DESC LIMIT 1 OFFSET {skip})"
    )


# Until a table is analysed, PostgreSQL takes "= 'ok'" to be rare, and sorts each whole history.
_IS_VALID = f"status NOT IN {tuple(value for value in Result.Status.values if value != 'ok')}"
_IS_CLEAN = f"{_IS_VALID} AND NOT disturbed"
# To correct a shipped figure's date, an upgrade retracts it and adds it again with an earlier one.
_IS_NOT_REPLACED = "NOT (shipped AND retracted_at IS NOT NULL)"
# Every upload runs it, and the ORM takes longer to write it than the database to do it.
_POINT_AT_NEWEST = f"""
    UPDATE results_series SET
        latest_id = COALESCE({_newest("id", _IS_NOT_REPLACED)}, {_newest("id")}),
        latest_valid_id = COALESCE({_newest("id", _IS_CLEAN)}, {_newest("id", _IS_VALID)}),
        rerun_at = CASE WHEN {_newest("id", _IS_NOT_REPLACED, skip=1)} IS NOT NULL
            THEN {_newest("measured_at")} END
    WHERE id IN
"""


def point_at_newest(series_ids: Iterable[int]) -> None:
    with connection.cursor() as cursor:
        for ids in batches(sorted(set(series_ids))):
            cursor.execute(f"{_POINT_AT_NEWEST} ({', '.join(['%s'] * len(ids))})", ids)


# With the shape, these tell series apart.
IDENTITY = ("model_id", "hardware_id", "owner_id", "key", "device_id")
Identity = tuple[int, int, int, str, int | None]


class TargetSeries(msgspec.Struct, gc=False):
    """The series that some new results are going into. A new one has no id yet."""

    identity: Identity
    shape: str
    configuration: SeriesFields
    pk: int | None = None


def _stored_series(wanted: Sequence[TargetSeries]) -> Iterator[tuple[Any, ...]]:
    """The id, shape and identity of every series that could be one of these."""
    values = {name: {s.identity[at] for s in wanted} for at, name in enumerate(IDENTITY[:4])}
    queries: Iterable[dict[str, Any]] = [{f"{name}__in": found for name, found in values.items()}]
    if sum(map(len, values.values())) > VALUES_PER_QUERY:
        # By one column alone, so that no row is read for more than one batch.
        queries = ({"model_id__in": ids} for ids in batches(values["model_id"]))
    for query in queries:
        yield from Series.objects.filter(**query).values_list("pk", "shape", *IDENTITY).iterator()


class SeriesFinder:
    """Remembers what it has looked up, so use one only within one exclusive transaction."""

    def __init__(self, results: Sequence[NewResult]) -> None:
        self._models = find_or_add_all(Model, (result.model for result in results))
        # Hardware that arrives with a result shows to outsiders once it has a public result.
        hardware_names = (result.hardware for result in results)
        self._hardware = find_or_add_all(Hardware, hardware_names, private=True)
        self._shapes = Shapes((self._models[r.model], r.shape) for r in results)
        self._variants: dict[bytes, tuple[str, str | None]] = {}
        self._devices: dict[tuple[int, int, str], int] = {}
        self._targets: dict[tuple[Identity, str], TargetSeries] = {}
        # Those whose shape was the usual one.
        self._usual: set[tuple[Identity, str]] = set()

    def place(self, result: NewResult) -> tuple[TargetSeries, str | None]:
        """Returns its series, and a warning if its graph is unlike its model's usual one."""
        owner_id = result.owner_id
        assert owner_id is not None
        model, hardware_id = self._models[result.model], self._hardware[result.hardware].pk
        configuration, key, warning = result.configuration, result.key, None
        if result.graph is not None:
            variant, warning = self._variant(model, result.graph, result.status == "ok")
            configuration, key = with_key(msgspec.structs.replace(configuration, variant=variant))
        device_id = self._device(owner_id, hardware_id, result)
        identity = (model.pk, hardware_id, owner_id, key, device_id)
        shape = self._shapes.settle(model, result)
        place = (identity, shape)
        if place not in self._targets:
            is_usual = bool(shape) and shape == model.usual_shape
            # A series that began before the model had a usual shape is taken to have that one.
            earlier = self._targets.pop((identity, ""), None) if is_usual else None
            self._targets[place] = earlier or TargetSeries(identity, shape, configuration)
            self._targets[place].shape = shape
            if is_usual:
                self._usual.add(place)
        return self._targets[place], warning

    def finish(self) -> list[TargetSeries]:
        """Gives the series that are stored their ids, and returns the others."""
        shapeless = []
        for pk, shape, *identity in _stored_series(list(self._targets.values())):
            if target := self._targets.get((tuple(identity), shape)):
                target.pk = pk
            if not shape:
                shapeless.append((tuple(identity), pk))
        adopted = self._adopt(dict(shapeless)) if shapeless else {}
        update_texts(Series, "shape", adopted)
        update_texts(Model, "usual_shape", self._shapes.changed)
        return [target for target in self._targets.values() if target.pk is None]

    def _adopt(self, shapeless: dict[tuple[Any, ...], int]) -> dict[int, str]:
        """A stored series with no shape, too, is taken to have the usual one."""
        adopted = {}
        for place, target in self._targets.items():
            if target.pk is None and place in self._usual and target.identity in shapeless:
                target.pk = shapeless.pop(target.identity)
                adopted[target.pk] = target.shape
        return adopted

    def _variant(
        self, model: Model, graph: protocol.Model, is_valid: bool
    ) -> tuple[str, str | None]:
        memo = msgspec.json.encode([graph, is_valid])
        if memo not in self._variants:
            self._variants[memo] = identify_variant(model, graph, remember=is_valid)
        return self._variants[memo]

    def _device(self, owner_id: int, hardware_id: int, result: NewResult) -> int | None:
        if result.device is None:
            return None
        memo = (owner_id, hardware_id, result.device.fingerprint)
        if memo not in self._devices:
            device, _ = Device.objects.get_or_create(
                owner_id=owner_id,
                hardware_id=hardware_id,
                fingerprint=result.device.fingerprint,
                defaults={"name": result.device.name or ""},
            )
            self._devices[memo] = device.pk
        return self._devices[memo]
