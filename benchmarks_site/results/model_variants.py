"""Tells a model's usual input shape and usual graph from the others that go by its name."""

from collections.abc import Iterable

from benchmarks_site.catalog.models import Model
from benchmarks_site.catalog.shipped import is_shipped_model
from benchmarks_site.core.bulk import batches
from benchmarks_site.results.evaluation import NewResult
from benchmarks_site.results.models import Series
from runners.protocol import result as protocol


def shapes_of(model: Model) -> list[str]:
    """The usual shape first."""
    stored = Series.objects.filter(model=model).order_by("shape").values_list("shape", flat=True)
    return list(dict.fromkeys(filter(None, [model.usual_shape, *stored.distinct()])))


class Shapes:
    """Settles each result's shape in turn, and with it the model's usual one."""

    def __init__(self, stated: Iterable[tuple[Model, str | None]]) -> None:
        # The usual shapes that have changed, by the model's id.
        self.changed: dict[int, str] = {}
        # For a model's id and a shape, whether only estimates have it.
        self._only_estimates: dict[tuple[int, str], bool] = {}
        self._spellings: dict[tuple[int, frozenset[str]], str] = {}
        unusual = {model.pk for model, shape in stated if shape not in (None, model.usual_shape)}
        for ids in batches(unusual):
            stored = Series.objects.filter(model_id__in=ids).order_by("shape")
            for known in stored.values_list("model_id", "shape", "is_estimate").distinct():
                self._remember(*known)

    def _remember(self, model_id: int, shape: str, is_estimate: bool) -> None:
        if self._only_estimates.get((model_id, shape), True):
            self._only_estimates[model_id, shape] = is_estimate
        if ";" in shape:
            self._spellings.setdefault((model_id, frozenset(shape.split(";"))), shape)

    def _first_spelling(self, model: Model, shape: str) -> str:
        """Several inputs are the same shape in any order."""
        parts = frozenset(shape.split(";"))
        if parts == frozenset(model.usual_shape.split(";")):
            return model.usual_shape
        return self._spellings.get((model.pk, parts), shape)

    def _becomes_usual(self, model: Model, shape: str, is_estimate: bool) -> bool:
        """The first stands, unless only estimates have it: a .tflite puts its channels last."""
        if not model.usual_shape:
            return True
        if shape == model.usual_shape or is_estimate or model.edited:
            return False
        only_estimates = self._only_estimates.get((model.pk, model.usual_shape), False)
        return only_estimates and not is_shipped_model(model.name)

    def settle(self, model: Model, result: NewResult) -> str:
        shape, is_estimate = result.shape, result.configuration.is_estimate
        if shape is None:
            shape = model.usual_shape
        else:
            shape = self._first_spelling(model, shape) if ";" in shape else shape
            if result.status == "ok" and self._becomes_usual(model, shape, is_estimate):
                model.usual_shape = self.changed[model.pk] = shape
        self._remember(model.pk, shape, is_estimate)
        return shape


MAX_WORK_DIFFERENCE = 0.10


def identify_variant(
    model: Model, stated: protocol.Model, *, remember: bool
) -> tuple[str, str | None]:
    """The variant that a result belongs to, and a warning if it hardly deserves the name.

    The first graph that is remembered becomes the usual one.
    """
    variant = stated.variant or ""
    if stated.graph_sha256 is None:
        return variant, None
    usual = model.graphs.first()
    if usual and usual.sha256 == stated.graph_sha256:
        return variant or usual.variant, None
    if usual:
        variant = f"{variant or 'graph'}-{stated.graph_sha256[:8]}"
    if remember:
        counts = {"parameters": stated.parameters, "macs_per_item": stated.macs_per_item}
        about = {"variant": variant, "shape": stated.shape or "", **counts}
        model.graphs.get_or_create(sha256=stated.graph_sha256, defaults=about)
    if usual is None or not usual.macs_per_item or stated.macs_per_item is None:
        return variant, None
    ratio = stated.macs_per_item / usual.macs_per_item
    if abs(ratio - 1) <= MAX_WORK_DIFFERENCE:
        return variant, None
    return variant, (
        f"This is not the usual {model.label}: its operation count is {ratio:.3g} times that of "
        f"the usual graph{f' at {usual.shape}' if usual.shape else ''}."
    )
