"""Reads pricing.yml of Cyclenerd/google-cloud-pricing-cost-calculator, or a table made from it.

Its prices are for the whole instance, with the GPUs and any local SSD.
"""

import datetime

import msgspec
import yaml

from benchmarks_site.imports.tables.table import Columns, parse_table
from benchmarks_site.price_updates.feeds import Feed
from benchmarks_site.price_updates.instances import gcp_machine

TABLE = Columns(
    required=("instance", "region", "hour"),
    optional=("hour_spot",),
    numbers={"hour": {"$": 1}, "hour_spot": {"$": 1}},
)
_MAX_DEPTH = 20
_MAX_YAML_EVENTS = 2_000_000


class _Cost(msgspec.Struct):
    hour: float | None = None
    hour_spot: float | None = None


class _Instance(msgspec.Struct):
    cost: dict[str, _Cost]
    # Required because it follows the costs, so a file that is cut short lacks it.
    ram: float


class _Compute(msgspec.Struct):
    instance: dict[str, _Instance]


class _About(msgspec.Struct):
    timestamp: int


class _Pricing(msgspec.Struct):
    about: _About
    compute: _Compute


def _check_shape(text: str) -> None:
    """Refuses YAML that would crash the loader with deep nesting, or grow huge through aliases."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.CSafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH or count > _MAX_YAML_EVENTS or isinstance(event, yaml.AliasEvent):
            raise ValueError("its YAML has aliases, is nested too deeply or has too many values")


def read_pricing(name: str, text: str) -> Feed:
    _check_shape(text)
    pricing = msgspec.convert(yaml.load(text, yaml.CSafeLoader), _Pricing, strict=False)
    generated_at = datetime.datetime.fromtimestamp(pricing.about.timestamp, datetime.UTC)
    feed = Feed("gcp-pricing", generated_at.date())
    for instance, details in pricing.compute.instance.items():
        machine = gcp_machine(instance)
        for region, cost in details.cost.items():
            feed.add_instance("GCP", instance, region, machine, rent=cost.hour, spot=cost.hour_spot)
    return feed


def read_table(name: str, text: str) -> Feed:
    feed = Feed("gcp-table")
    for row in parse_table(name, text, TABLE).rows:
        instance, region = row.text("instance"), row.text("region")
        rent, spot = row.number("hour"), row.number("hour_spot")
        try:
            feed.add_instance("GCP", instance, region, gcp_machine(instance), rent=rent, spot=spot)
        except ValueError as error:
            raise row.error(error) from None
    return feed
