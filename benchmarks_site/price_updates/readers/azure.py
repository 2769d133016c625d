"""Reads replies of Azure's Retail Prices API, and tables of Azure's on-demand prices."""

import re
from typing import Literal

import msgspec

from benchmarks_site.imports.tables.table import Columns, parse_table
from benchmarks_site.price_updates.feeds import Feed
from benchmarks_site.price_updates.instances import azure_machine

TABLE = Columns(("region", "instance", "usd_per_hour"), (), {"usd_per_hour": {"$": 1}})


class _Item(msgspec.Struct, rename="camel"):
    currency_code: Literal["USD"]
    retail_price: float
    arm_region_name: str
    arm_sku_name: str
    product_name: str
    sku_name: str
    type: str
    unit_of_measure: str
    effective_start_date: str = ""


class Page(msgspec.Struct, rename="pascal"):
    """One reply. A query's prices come in many, each with a link to the next."""

    items: list[_Item]
    next_page_link: str | None = None


def _is_linux_by_the_hour(item: _Item) -> bool:
    return (
        (item.type, item.unit_of_measure) == ("Consumption", "1 Hour")
        and item.product_name.startswith("Virtual Machines")
        and not re.search(r"\bWin(dows)?\b", item.product_name)
        and "Low Priority" not in item.sku_name
    )


def read_retail_prices(name: str, text: str) -> Feed:
    page = msgspec.json.decode(text, type=Page)
    if page.next_page_link:
        raise ValueError("this is one page of a longer reply. Join the Items of all its pages")
    # A price that has changed is listed once for each period.
    latest = {
        (item.arm_sku_name, item.arm_region_name, "Spot" in item.sku_name): item.retail_price
        for item in sorted(page.items, key=lambda item: item.effective_start_date)
        if _is_linux_by_the_hour(item)
    }
    feed = Feed("azure-retail")
    for (instance, region, is_spot), usd in latest.items():
        rent, spot = (None, usd) if is_spot else (usd, None)
        feed.add_instance("Azure", instance, region, azure_machine(instance), rent=rent, spot=spot)
    return feed


def read_table(name: str, text: str) -> Feed:
    feed = Feed("azure-table")
    for row in parse_table(name, text, TABLE).rows:
        instance, usd = row.text("instance"), row.number("usd_per_hour")
        if not instance.startswith(("Standard_", "Basic_")):
            raise row.error(f"{instance[:60]!r} is not one of Azure's sizes", "instance")
        try:
            feed.add_instance(
                "Azure", instance, row.text("region"), azure_machine(instance), rent=usd
            )
        except ValueError as error:
            raise row.error(error) from None
    return feed
