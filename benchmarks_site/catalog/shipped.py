"""Reads the tables that ship with the site, and recognises the names of its built-in models."""

import csv
from functools import cache
from pathlib import Path

from benchmarks_site.catalog.names import name_key
from runners.formats.onnx import zoo

DATA = Path(__file__).parent / "data"


def read_shipped_table(path: Path) -> list[dict[str, str]]:
    """Returns the rows of a shipped CSV file."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@cache
def _shipped_model_keys() -> frozenset[str]:
    rows = read_shipped_table(DATA / "models.csv")
    names = [spelling for row in rows for spelling in (row["name"], *row["aliases"].split("|"))]
    return frozenset(map(name_key, filter(None, [*names, *zoo.NAMES])))


def is_shipped_model(name: str) -> bool:
    """Returns whether the name belongs to a model of the zoo or of the shipped catalogue."""
    return name_key(name) in _shipped_model_keys()
