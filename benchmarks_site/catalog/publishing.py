"""Publishes a private model, and makes a public one private again."""

from benchmarks_site.catalog.models import LoadedReference, Model
from benchmarks_site.catalog.shipped import is_shipped_model
from benchmarks_site.core.database import exclusive_transaction


def ships_with_site(model: Model) -> bool:
    """Returns whether any spelling of its name is one that is public on every site."""
    return any(map(is_shipped_model, [model.name, *model.aliases.values_list("name", flat=True)]))


def publish(model: Model) -> None:
    with exclusive_transaction():
        Model.objects.filter(pk=model.pk).update(is_private=False)
        if ships_with_site(model):
            # The next start then loads the shipped figures that the private name held back.
            LoadedReference.objects.all().delete()


def make_private(model: Model) -> None:
    """Raises ValueError for a public model that ships with the site."""
    if not model.is_private and ships_with_site(model):
        raise ValueError(f"{model} ships with the site, so it stays public.")
    with exclusive_transaction():
        Model.objects.filter(pk=model.pk).update(is_private=True)
