"""The tables that ship with the product."""

import csv
from functools import cache
from pathlib import Path

from benchmarks_site.catalog.names import name_key
from runners.formats.onnx import zoo

DATA = Path(__file__).parent / "data"


def read_shipped(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@cache
def _shipped_keys() -> frozenset[str]:
    rows = read_shipped(DATA / "models.csv")
    names = [spelling for row in rows for spelling in (row["name"], *row["aliases"].split("|"))]
    return frozenset(map(name_key, filter(None, [*names, *zoo.NAMES])))


def is_shipped_model(name: str) -> bool:
    """Whether the name belongs to the zoo or the shipped catalogue, on every site."""
    return name_key(name) in _shipped_keys()
