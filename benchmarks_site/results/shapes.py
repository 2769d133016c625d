"""Which input shapes a model has results at, and which is its usual one."""

from collections.abc import Iterable

from benchmarks_site.catalog.bulk import batches
from benchmarks_site.catalog.models import Model
from benchmarks_site.catalog.shipped import is_shipped_model
from benchmarks_site.results.models import Series
from benchmarks_site.results.preparing import Prepared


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

    def settle(self, model: Model, result: Prepared) -> str:
        shape, is_estimate = result.shape, result.configuration.is_estimate
        if shape is None:
            shape = model.usual_shape
        else:
            shape = self._first_spelling(model, shape) if ";" in shape else shape
            if result.findings.status == "ok" and self._becomes_usual(model, shape, is_estimate):
                model.usual_shape = self.changed[model.pk] = shape
        self._remember(model.pk, shape, is_estimate)
        return shape
