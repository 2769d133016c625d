"""Finds catalogue entries by any spelling, and adds the ones that are new."""

from collections.abc import Iterable
from typing import Any, TypeVar

from django.db.models import F, Manager

from benchmarks_site.catalog.models import Hardware, HardwareAlias, Model
from benchmarks_site.catalog.names import free_slugs, name_key
from benchmarks_site.catalog.shipped import is_shipped_model
from benchmarks_site.core.bulk import batches, insert_rows, reserve_ids
from benchmarks_site.core.database import exclusive_transaction
from runners.protocol import result

EntryT = TypeVar("EntryT", Hardware, Model)


def find(kind: type[EntryT], name: str) -> EntryT | None:
    entries = kind.objects
    return entries.filter(aliases__key=name_key(name)).first() or entries.filter(name=name).first()


def _starts_private(kind: type[EntryT], name: str, private: bool | None) -> bool:
    """Unless the caller decides, a new model is private and new hardware is not."""
    if kind is Model:
        return private is not False and not is_shipped_model(name)
    return bool(private)


def find_or_add(kind: type[EntryT], name: str, *, private: bool | None = None) -> EntryT:
    """Returns the entry of this name. `private` applies only if it has to be added."""
    entry = find(kind, name.strip())
    if entry is None:
        is_private = _starts_private(kind, name, private)
        entry = kind.objects.create(name=name.strip(), is_private=is_private)
        add_aliases(entry, [entry.name])
    return entry


def find_all(kind: type[EntryT], names: Iterable[str]) -> dict[str, EntryT]:
    """Those that are found, by their names as given. All spellings of one share an object."""
    keys = {name: name_key(name.strip()) for name in dict.fromkeys(names)}
    by_id: dict[int, EntryT] = {}
    by_key: dict[str, EntryT] = {}
    by_name: dict[str, EntryT] = {}
    entries = kind.objects.order_by()
    for batch in batches(set(keys.values())):
        for entry in entries.filter(aliases__key__in=batch).annotate(key=F("aliases__key")):
            by_key[entry.key] = by_id.setdefault(entry.pk, entry)
    for batch in batches(name.strip() for name, key in keys.items() if key not in by_key):
        by_name |= {e.name: by_id.setdefault(e.pk, e) for e in entries.filter(name__in=batch)}
    found = {name: by_key.get(key) or by_name.get(name.strip()) for name, key in keys.items()}
    return {name: known for name, known in found.items() if known}


def add_all(
    kind: type[EntryT], names: Iterable[str], *, private: bool | None = None
) -> dict[str, EntryT]:
    """For names that `find_all` did not find, in the same exclusive transaction."""
    keys = {name: name_key(name.strip()) for name in names}
    first: dict[str, str] = {}
    for name, key in keys.items():
        first.setdefault(key, name.strip())
    if not first:
        return {}
    slugs = free_slugs(kind, list(first.values()))
    hidden = [_starts_private(kind, name, private) for name in first.values()]
    rows = list(zip(reserve_ids(kind, len(first)), first.values(), slugs, hidden, strict=True))
    insert_rows(kind, ("id", "name", "slug", "is_private"), rows)
    by_key = {
        key: kind(pk=pk, name=name, slug=slug, is_private=is_private)
        for key, (pk, name, slug, is_private) in zip(first, rows, strict=True)
    }
    aliases = ((entry.pk, entry.name, key) for key, entry in by_key.items())
    insert_rows(kind.aliases.field.model, ("entry_id", "name", "key"), aliases)
    return {name: by_key[key] for name, key in keys.items()}


def find_or_add_all(
    kind: type[EntryT], names: Iterable[str], *, private: bool | None = None
) -> dict[str, EntryT]:
    """Call in an exclusive transaction. `private` applies only to the entries that are added."""
    wanted = dict.fromkeys(names)
    found = find_all(kind, wanted)
    return found | add_all(kind, (name for name in wanted if name not in found), private=private)


def private_aliases(names: Iterable[str]) -> set[str]:
    """Returns those of the names that spell a private alias of some hardware."""
    keys = set(HardwareAlias.objects.filter(is_private=True).values_list("key", flat=True))
    return {name for name in set(names) if name_key(name.strip()) in keys} if keys else set()


def names_private_model(name: str) -> bool:
    model = find(Model, name.strip())
    return model is not None and model.is_private


def names_public_model(name: str) -> bool:
    model = find(Model, name.strip())
    return is_shipped_model(name) if model is None else not model.is_private


def check_claim(name: str, *, private: bool) -> None:
    """Raises ValueError if claim_model would."""
    result.check_name("The model's name", name)
    if private and names_public_model(name):
        public = find(Model, name.strip())
        raise ValueError(
            f"{name.strip()!r} names the public model {public or name.strip()}, so a private model "
            "can't take it. Choose another name."
        )


def claim_model(name: str, *, private: bool) -> Model:
    """The model of this name, made if it is new. One that is private already stays so."""
    with exclusive_transaction():
        check_claim(name, private=private)
        return find_or_add(Model, name, private=private)


def add_aliases(entry: Hardware | Model, names: Iterable[str]) -> None:
    """A spelling that is in use keeps its meaning."""
    aliases: Manager[Any] = entry.aliases.model.objects
    for name in names:
        aliases.get_or_create(key=name_key(name), defaults={"name": name, "entry": entry})
