"""Finds catalogue entries by any spelling, and adds the ones that are new."""

from collections.abc import Iterable
from typing import Any, TypeVar

from django.db.models import Manager

from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.catalog.names import name_key
from benchmarks_site.catalog.shipped import is_shipped_model
from runners import protocol

EntryT = TypeVar("EntryT", Hardware, Model)
MAX_WORK_DIFFERENCE = 0.10


def find(kind: type[EntryT], name: str) -> EntryT | None:
    entries = kind.objects
    return entries.filter(aliases__key=name_key(name)).first() or entries.filter(name=name).first()


def find_or_add(kind: type[EntryT], name: str) -> EntryT:
    entry = find(kind, name.strip())
    if entry is None:
        entry = kind.objects.create(name=name.strip())
        add_aliases(entry, [entry.name])
    return entry


def names_private_model(name: str) -> bool:
    model = find(Model, name.strip())
    return model is not None and model.is_private


def check_claim(name: str, *, private: bool) -> None:
    """Raises ValueError if claim_model would."""
    protocol.check_name("The model's name", name)
    if not private or names_private_model(name):
        return
    public = find(Model, name.strip())
    if public is not None or is_shipped_model(name):
        raise ValueError(
            f"{name.strip()!r} names the public model {public or name.strip()}, so a private model "
            "can't take it. Choose another name."
        )


def claim_model(name: str, *, private: bool) -> Model:
    """The model of this name, made if it is new. One that is private already stays so."""
    with exclusive_transaction():
        check_claim(name, private=private)
        model = find_or_add(Model, name)
        if private and not model.is_private:
            model.is_private = True
            model.save(update_fields=["is_private"])
    return model


def add_aliases(entry: Hardware | Model, names: Iterable[str]) -> None:
    """A spelling that is in use keeps its meaning."""
    aliases: Manager[Any] = entry.aliases.model.objects
    for name in names:
        aliases.get_or_create(key=name_key(name), defaults={"name": name, "entry": entry})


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
