"""Keeps the database in step with the tables that ship with the product."""

import hashlib
from functools import cache
from pathlib import Path

from benchmarks_site.catalog import shipped
from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.catalog.lookup import names_private_model
from benchmarks_site.catalog.models import LoadedReference
from benchmarks_site.catalog.reference import load_catalog
from benchmarks_site.catalog.shipped import read_shipped
from benchmarks_site.results.importers import own_csv
from benchmarks_site.results.importers.base import Draft
from benchmarks_site.results.importers.completing import Imported, complete, stable_id
from benchmarks_site.results.importing import import_results
from benchmarks_site.results.ingest import retract
from benchmarks_site.results.models import Result
from benchmarks_site.tabular.reading import Row

DATA = Path(__file__).parent / "data"


def _published(cells: dict[str, str], source: dict[str, str]) -> Imported:
    cited = {
        "source": source["citation"],
        "source_url": source["url"],
        "date": source["date"],
        "notes": " | ".join([cells["note"], source["note"]]),
    }
    row = Row(f"published figure {cells['key']}", cells | cited, own_csv.COLUMNS, decimal_mark=".")
    fields = own_csv.document_fields(row) | {"id": stable_id(f"published/{cells['key']}")}
    return complete(Draft(row.place, fields, origin="published", owner_name=source["citation"]))


def load_published(folder: Path = DATA) -> None:
    """Adds the rows that are new, and retracts those that no longer ship."""
    sources = {source["key"]: source for source in read_shipped(folder / "sources.csv")}
    items = [
        _published(row, sources[row["source"]]) for row in read_shipped(folder / "published.csv")
    ]
    is_private = cache(names_private_model)
    public = [item for item in items if not is_private(item.decoded.document.model.name)]
    import_results(public, shipped=True)
    current = {item.decoded.document.id for item in items}
    for result in Result.objects.filter(shipped=True, retracted_at=None):
        if str(result.uuid) not in current:
            retract(result, "Corrected or removed by an upgrade.")


def load_reference() -> None:
    """Does nothing unless a shipped table has changed since it was last loaded."""
    tables = sorted([*shipped.DATA.glob("*.csv"), *DATA.glob("*.csv")], key=lambda p: p.name)
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in tables)).hexdigest()
    if LoadedReference.objects.filter(sha256=digest).exists():
        return
    with exclusive_transaction():
        load_catalog()
        load_published()
        LoadedReference.objects.all().delete()
        LoadedReference.objects.create(sha256=digest)
