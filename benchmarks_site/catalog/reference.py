"""Loads the hardware, models and prices that ship with the product, and keeps what people added."""

from pathlib import Path

from benchmarks_site.catalog.lookup import EntryT, add_aliases, find, find_all, find_or_add
from benchmarks_site.catalog.models import Hardware, Model, Price
from benchmarks_site.catalog.names import name_key
from benchmarks_site.catalog.price_import import import_prices
from benchmarks_site.catalog.shipped import DATA, read_shipped


def _spellings(row: dict[str, str]) -> list[str]:
    return [row["name"], *filter(None, row["aliases"].split("|"))]


def _entry_for(kind: type[EntryT], row: dict[str, str]) -> EntryT:
    """Returns the entry that a shipped row describes, which is added if the site has none.

    An entry that a runner or a person named with one of the row's aliases is that entry. If there
    are two, the first is taken, and merging them is left to staff.
    """
    found = find_all(kind, _spellings(row))
    named_by_alias = (
        entry
        for alias, entry in found.items()
        if name_key(entry.name) == name_key(alias) and not (kind is Model and entry.is_private)
    )
    known = found.get(row["name"]) or next(named_by_alias, None)
    entry = known or find_or_add(kind, row["name"], private=False)
    add_aliases(entry, _spellings(row))
    return entry


def _refresh(entry: Hardware | Model, **fields: object) -> None:
    unedited = {name: value for name, value in fields.items() if not entry.is_edited(name)}
    type(entry).objects.filter(pk=entry.pk).update(**unedited)


def _load_hardware(rows: list[dict[str, str]]) -> None:
    shipped_names = {row["name"] for row in rows}
    for row in rows:
        hardware = _entry_for(Hardware, row)
        if row["name"] == hardware.name or not hardware.merged.filter(name=row["name"]).exists():
            specs = {name: float(row[name]) if row[name] else None for name in Hardware.SPECS}
            texts = ("kind", "launched", "availability", "source", "note")
            _refresh(hardware, is_private=False, **specs, **{name: row[name] for name in texts})
        elif hardware.name not in shipped_names and not hardware.availability:
            # The site's own entry, which this one was merged into, keeps its specifications.
            _refresh(hardware, availability=row["availability"])


def _load_models(rows: list[dict[str, str]]) -> None:
    for row in rows:
        known = find(Model, row["name"])
        # The private model keeps the name, or its runners' next results would be public.
        if known is not None and known.is_private:
            continue
        model = _entry_for(Model, row)
        # The site's charts, and its results that state no shape, rest on the usual shape it has.
        usual_shape = model.usual_shape or row["usual_shape"]
        _refresh(model, title=row["title"], note=row["note"], usual_shape=usual_shape)
        if row["zoo_graph_sha256"]:
            model.graphs.get_or_create(
                sha256=row["zoo_graph_sha256"],
                defaults={
                    "variant": row["zoo_variant"],
                    "parameters": int(row["zoo_parameters"]),
                    "macs_per_item": int(row["zoo_macs_per_item"]),
                    "shape": row["usual_shape"],
                },
            )


def _load_prices(tables: list[Path]) -> None:
    current = [price.pk for table in tables for price in import_prices(table, shipped=True).prices]
    standing = Price.objects.filter(shipped=True, withdrawn_reason="")
    standing.exclude(pk__in=current).update(withdrawn_reason="Corrected or removed by an upgrade.")


def load_catalog(folder: Path = DATA) -> None:
    """Adds what is new in the folder's tables, and withdraws the prices that no longer ship."""
    _load_hardware(read_shipped(folder / "hardware.csv"))
    _load_models(read_shipped(folder / "models.csv"))
    _load_prices(sorted(folder.glob("*prices.csv")))
