"""Replaces one row by another, in every table that refers to it, whichever app that is in."""

from typing import Any

from django.db.models import ForeignObjectRel, Model, OuterRef, QuerySet, Subquery


def _unique_sets(kind: type[Model], name: str) -> list[tuple[str, ...]]:
    meta = kind._meta
    sets = [
        *((field.name,) for field in meta.concrete_fields if field.unique),
        *map(tuple, meta.unique_together),
        *(tuple(constraint.fields) for constraint in meta.total_unique_constraints),
    ]
    return [names for names in sets if name in names]


def _clashes(
    rows: QuerySet[Model], names: tuple[str, ...], name: str, new: Model
) -> list[tuple[Model, Model]]:
    """Returns each row that would clash with another if it referred to `new`, with that other."""
    manager = rows.model._base_manager
    same = {other: OuterRef(other) for other in names if other != name}
    twins = manager.filter(**same, **{name: new}).order_by().values("pk")[:1]
    found: QuerySet[Any] = rows.annotate(twin_id=Subquery(twins)).filter(twin_id__isnull=False)
    return [(row, manager.get(pk=row.twin_id)) for row in found]


def absorb(old: Model, new: Model) -> None:
    """Deletes `old`. Where two rows that refer to them would clash, those are joined too."""
    # These are _meta.related_objects, and also the relations that have no reverse name.
    for relation in old._meta.get_fields(include_hidden=True):
        # A many-to-many relation is met again as the foreign key of its own table.
        if not isinstance(relation, ForeignObjectRel) or relation.many_to_many:
            continue
        kind, name = relation.field.model, relation.field.name
        referring = kind._base_manager.filter(**{name: old})
        for names in _unique_sets(kind, name):
            for row, twin in _clashes(referring, names, name, new):
                # A one-to-one row describes its subject, and the later description holds.
                keeps_own = relation.one_to_one and row.pk > twin.pk
                absorb(*((twin, row) if keeps_own else (row, twin)))
        referring.update(**{name: new})
    old.delete()
