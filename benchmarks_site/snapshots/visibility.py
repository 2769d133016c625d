"""Which snapshots a role may see. It goes by whether the model is private today."""

from django.db.models import QuerySet

from benchmarks_site.fleet.roles import Role
from benchmarks_site.jobs.models import StoredFile
from benchmarks_site.results.visibility import visible_models
from benchmarks_site.snapshots.models import Snapshot


def visible_snapshots(role: Role) -> QuerySet[Snapshot]:
    return Snapshot.objects.filter(model__in=visible_models(role)).defer("document")


def is_withdrawn_bundle(stored: StoredFile) -> bool:
    """Files are stored once by hash, so a model file or an import may hold a bundle's bytes."""
    return Snapshot.objects.filter(files=stored, withdrawn_at__isnull=False).exists()
