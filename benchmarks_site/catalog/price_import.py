"""Reads a table of prices into the catalogue."""

from dataclasses import dataclass, field
from pathlib import Path

from django.core.exceptions import ValidationError

from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.catalog.lookup import find, find_or_add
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


@dataclass
class PriceImport:
    prices: list[Price] = field(default_factory=list)
    added: int = 0
    notices: list[str] = field(default_factory=list)


def _read_price(row: Row, notices: list[str]) -> Price:
    name = row.name("hardware")
    try:
        check_name("the name", name)
    except ValueError as error:
        raise row.error(error, "hardware") from None
    if find(Hardware, name) is None:
        notices.append(f"{row.place}: added {name!r} to the catalogue as new hardware")
    moment, units = row.moment("date"), row.integer("units")
    assert moment is not None, "the column is required"
    price = Price(
        hardware=find_or_add(Hardware, name),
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
        price.full_clean()
    except ValidationError as error:
        column, (problem, *_) = next(iter(error.message_dict.items()))
        raise row.error(problem, column) from None
    return price


def import_prices(path: Path, *, shipped: bool = False) -> PriceImport:
    """Adds the prices that are new. If any row is bad, nothing is stored."""
    return store_prices(read_table(path, COLUMNS), shipped=shipped)


def store_prices(table: Table, *, shipped: bool = False) -> PriceImport:
    outcome = PriceImport(notices=table.notices)
    with exclusive_transaction():
        for row in table.rows:
            price = _read_price(row, outcome.notices)
            same_day = price.hardware.prices.filter(date=price.date, shipped=shipped)
            known = next((other for other in same_day if other.quote == price.quote), None)
            if known is None:
                price.shipped = shipped
                price.save()
                outcome.added += 1
            outcome.prices.append(known or price)
    return outcome
