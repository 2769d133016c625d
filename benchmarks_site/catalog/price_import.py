"""Reads a table of prices into the catalogue."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from django.core.exceptions import ValidationError

from benchmarks_site.catalog.bulk import batches, insert_rows, reserve_ids
from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.catalog.lookup import add_all, find_all
from benchmarks_site.catalog.models import Hardware, Price
from benchmarks_site.tabular.reading import Columns, Row, Table, read_table
from runners.protocol import check_name

_DOLLARS = ("$", "us$", "usd")
_PER_HOUR = ("/h", "/hr", "/hour", "usd/h", "usd/hr", "usd/hour")
COLUMNS = Columns(
    required=("hardware", "kind", "usd", "source", "date"),
    optional=("provider", "instance", "region", "units", "note", "assumed"),
    numbers={"usd": dict.fromkeys(_DOLLARS + _PER_HOUR, 1), "units": {}},
)
# A price that has all these in common with a stored one is that one.
_STATED = (
    *("hardware_id", "shipped", "kind", "usd", "units", "date", "assumed"),
    *("provider", "instance", "region", "source", "note"),
)
_MAX_NEW_HARDWARE_NAMED = 20


@dataclass
class PriceImport:
    prices: list[Price] = field(default_factory=list)
    added: int = 0
    notices: list[str] = field(default_factory=list)


def _read_price(row: Row) -> Price:
    """Without its hardware, so that it needs no database."""
    try:
        check_name("the name", row.name("hardware"))
    except ValueError as error:
        raise row.error(error, "hardware") from None
    moment, units = row.moment("date"), row.integer("units")
    assert moment is not None, "the column is required"
    price = Price(
        kind=row.choice("kind", Price.Kind.values) or "",
        usd=row.number("usd") or 0,
        units=1 if units is None else units,
        date=moment.date(),
        assumed=row.choice("assumed", ("yes", "no", "true", "false")) in ("yes", "true"),
        **{name: row.text(name) for name in ("provider", "instance", "region", "source", "note")},
    )
    if price.kind == "own" and "/" in row.text("usd"):
        raise row.error("this is a price per hour, but the kind is own", "usd")
    try:
        price.clean_fields(exclude={"id", "hardware", "shipped"})
    except ValidationError as error:
        column, (problem, *_) = next(iter(error.message_dict.items()))
        raise row.error(problem, column) from None
    return price


def import_prices(path: Path, *, shipped: bool = False) -> PriceImport:
    """Adds the prices that are new. If any row is bad, nothing is stored."""
    return store_prices(read_table(path, COLUMNS), shipped=shipped)


def _hardware_of(table: Table, notices: list[str]) -> list[Hardware]:
    """For each row. What is new is added to the catalogue."""
    names = [row.name("hardware") for row in table.rows]
    entries = find_all(Hardware, names)
    added = add_all(Hardware, dict.fromkeys(name for name in names if name not in entries))
    places: dict[Hardware, str] = {}
    for name, row in zip(names, table.rows, strict=True):
        if name in added:
            places.setdefault(added[name], row.place)
    named = list(places.items())[:_MAX_NEW_HARDWARE_NAMED]
    notices += [f"{at}: added {new.name!r} to the catalogue as new hardware" for new, at in named]
    if len(places) > len(named):
        notices.append(f"Added {len(places) - len(named)} more as new hardware")
    entries |= added
    return [entries[name] for name in names]


def store_prices(
    table: Table,
    *,
    shipped: bool = False,
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None,
) -> PriceImport:
    outcome, stated = PriceImport(notices=table.notices), attrgetter(*_STATED)
    for rows in batches(table.rows):
        progress("Checking prices", len(outcome.prices), len(table.rows))
        outcome.prices += map(_read_price, rows)
    with exclusive_transaction():
        hardware = _hardware_of(table, outcome.notices)
        ids: dict[tuple[object, ...], int] = {}
        for batch in batches({entry.pk for entry in hardware}):
            stored = Price.objects.filter(hardware_id__in=batch, shipped=shipped).order_by("-pk")
            ids |= {row[1:]: row[0] for row in stored.values_list("pk", *_STATED).iterator()}
        for price, entry in zip(outcome.prices, hardware, strict=True):
            price.hardware, price.shipped = entry, shipped
        new = [row for row in dict.fromkeys(map(stated, outcome.prices)) if row not in ids]
        ids.update(zip(new, reserve_ids(Price, len(new)), strict=True))
        insert_rows(Price, ("id", *_STATED), ((ids[row], *row) for row in new))
    for price in outcome.prices:
        price.pk = ids[stated(price)]
    outcome.added = len(new)
    return outcome
