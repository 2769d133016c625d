"""Decides which snapshots a role may see, from what is private today."""

from django.db.models import Q, QuerySet

from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.fleet.roles import Role
from benchmarks_site.jobs.models import StoredFile
from benchmarks_site.results.visibility import visible_hardware, visible_models
from benchmarks_site.snapshots.models import Snapshot


def visible_snapshots(role: Role) -> QuerySet[Snapshot]:
    snapshots = Snapshot.objects.filter(model__in=visible_models(role)).defer("document")
    if role.sees_private:
        return snapshots
    # Publishing a model must not publish the names and prices that a merge has kept private.
    return snapshots.exclude(private_hardware__merged__is_private=True)


def hardware_with_private_data(model: Model) -> QuerySet[Hardware]:
    """Returns the hardware whose private name or prices a chart of this model can show."""
    if not model.is_private:
        return Hardware.objects.none()
    is_hidden = ~Q(pk__in=visible_hardware(Role.VISITOR))
    has_private_price = Q(prices__is_private=True) | Q(devices__prices__is_private=True)
    measured = Hardware.objects.filter(pk__in=model.series_set.values("hardware"))
    return measured.filter(is_hidden | has_private_price).distinct()


def is_withdrawn_bundle(stored: StoredFile) -> bool:
    """Returns whether this file is the bundle of a withdrawn snapshot.

    Files are stored once by hash, so a model file or an import may share a bundle's bytes.
    """
    return Snapshot.objects.filter(files=stored, withdrawn_at__isnull=False).exists()
