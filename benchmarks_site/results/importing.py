"""Imports results: finds those that are new, and stores them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from django.db import transaction

from benchmarks_site.catalog.bulk import batches, insert_rows, prefer_indexes
from benchmarks_site.catalog.locking import exclusive_transaction, one_moment
from benchmarks_site.catalog.lookup import find_all
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.fleet.models import Owner
from benchmarks_site.results.importers.completing import UNOWNED, Imported
from benchmarks_site.results.ingest import Arrival, ConflictError, Receipt, store, stored_hashes
from benchmarks_site.results.judging import FIGURES, Findings
from benchmarks_site.results.models import Result
from benchmarks_site.results.preparing import Prepared
from benchmarks_site.results.repeats import find_repeats
from benchmarks_site.results.rows import results_for_rows, to_detail
from benchmarks_site.tabular.errors import TableError
from runners.protocol import MAX_NAME_CHARS

_NAMES = tuple(f"series__{n}" for n in ("model_id", "hardware_id", "runtime", "precision", "batch"))


def _has_figures(findings: Findings, stored: Sequence[float | None]) -> bool:
    derived = {"latency": "latency_mean_ms", "throughput": "throughput_per_s"}.get(findings.derived)
    for name, figure in zip(FIGURES, stored, strict=True):
        stated = None if name == derived else getattr(findings, name)
        # A spreadsheet saves fewer digits than we export.
        if stated is not None and not math.isclose(stated, figure or 0, rel_tol=1e-6):
            return False
    return True


def _exports(results: Sequence[Prepared]) -> Iterator[Prepared]:
    """An exported row has lost its samples, so its names and figures are what can be compared."""
    models = {name: m.pk for name, m in find_all(Model, (r.model for r in results)).items()}
    hardware = {name: h.pk for name, h in find_all(Hardware, (r.hardware for r in results)).items()}
    for batch in batches(results):
        found = Result.objects.filter(uuid__in=[result.id for result in batch])
        stored = {str(row[0]): row[1:] for row in found.values_list("uuid", *_NAMES, *FIGURES)}
        for result in batch:
            ours, row = result.configuration, stored[result.id]
            entries = (models.get(result.model), hardware.get(result.hardware))
            has_names = row[: len(_NAMES)] == (*entries, ours.runtime, ours.precision, ours.batch)
            if has_names and _has_figures(result.findings, row[len(_NAMES) :]):
                yield result


def _owner_ids(
    stated: Iterable[str | None], by: Owner | None, shipped: bool
) -> dict[str | None, int]:
    """Whoever imports can't pose as another, and so replace that one's points."""
    kind = Owner.Kind.SOURCE if shipped else Owner.Kind.FILE
    suffix = f", imported by {by.kind} {by.name}"[:MAX_NAME_CHARS] if by else ""
    names = {
        given: (given or UNOWNED)[: MAX_NAME_CHARS - len(suffix)] + suffix
        for given in dict.fromkeys(stated)
        if given or not by
    }
    ids: dict[str, int] = {}
    for batch in batches(dict.fromkeys(names.values())):
        found = Owner.objects.filter(kind=kind, name__in=batch).values_list("name", "pk")
        ids.update(found)
        if new := [(kind.value, name) for name in batch if name not in ids]:
            insert_rows(Owner, ("kind", "name"), new)
            ids.update(found.all())
    unnamed: dict[str | None, int] = {None: by.pk, "": by.pk} if by else {}
    return unnamed | {given: ids[name] for given, name in names.items()}


@dataclass(frozen=True)
class ImportPlan:
    """Which of an import's items are new, and which stored result stands for each of the others."""

    items: Sequence[Imported]
    # Positions in `items`, in the order of storing.
    new: list[int]
    # The stored result's id, by the id of an item that repeats it.
    twins: dict[str, str]

    def receipts(self, stored: dict[int, Receipt]) -> list[Receipt]:
        """Returns one for each item, given those of the positions that were stored."""
        ids = (self.twins.get(item.result.id, item.result.id) for item in self.items)
        return [stored.get(at) or Receipt(key, False) for at, key in enumerate(ids)]


def _conflict(items: Sequence[Imported], result_id: str) -> TableError:
    place = next(item.place for item in reversed(items) if item.result.id == result_id)
    return TableError(f"{place}: {ConflictError(result_id)}")


def plan_import(items: Sequence[Imported], *, shipped: bool = False) -> ImportPlan:
    """Only reads, so it keeps no writer waiting. Raises TableError if an id has two contents."""
    # An export lists the newest first. Of two results with the same date, the later must stay so.
    order = [at for at in reversed(range(len(items))) if items[at].is_exported]
    order += [at for at in range(len(items)) if not items[at].is_exported]
    with one_moment():
        prefer_indexes()
        hashes = stored_hashes(item.result.id for item in items)
        differing = [r for i in items if hashes.get((r := i.result).id, r.sha256) != r.sha256]
        # A shipped row never changes, whatever staff have since done to the names around it.
        repeats = set(map(id, differing if shipped else _exports(differing)))
        twins = {} if shipped else find_repeats([i for i in items if i.result.id not in hashes])
    new = []
    for at in order:
        result = items[at].result
        if id(result) in repeats or result.id in twins:
            continue
        if result.id not in hashes:
            new.append(at)
        if hashes.setdefault(result.id, result.sha256) != result.sha256:
            raise _conflict(items, result.id)
    return ImportPlan(items, new, twins)


def store_planned(
    plan: ImportPlan,
    positions: Sequence[int],
    *,
    shipped: bool = False,
    by: Owner | None = None,
    public: bool = False,
) -> dict[int, Receipt]:
    """Stores some of the plan's new items. Call it in an exclusive transaction.

    With no `by`, the site's operator is importing, and the files' owners stand as stated.
    Model names that are new to the site are private, unless they are `public` or `shipped`.
    """
    prefer_indexes()
    items = [plan.items[at] for at in positions]
    owner_ids = _owner_ids((item.owner_name for item in items), by, shipped)
    arrivals = [
        Arrival(
            item.result,
            owner_ids[item.owner_name],
            shipped,
            is_retracted=item.is_retracted,
            public=public or shipped,
        )
        for item in items
    ]
    # Another import may have stored some of them since the plan was made.
    receipts = store(arrivals, stored_hashes(item.result.id for item in items))
    return dict(zip(positions, receipts, strict=True))


def import_results(
    items: Sequence[Imported],
    *,
    shipped: bool = False,
    by: Owner | None = None,
    public: bool = False,
) -> list[Receipt]:
    """Stores them in one transaction, so there should not be many."""
    with exclusive_transaction():
        plan = plan_import(items, shipped=shipped)
        return plan.receipts(store_planned(plan, plan.new, shipped=shipped, by=by, public=public))


def preview_results(
    items: Sequence[Imported], by: Owner | None, on_detail: Callable[[dict[str, Any]], None]
) -> None:
    """The details that an import would give, without ids or times of import. Stores nothing."""
    with exclusive_transaction():
        receipts = import_results(items, by=by)
        for batch in batches(zip(items, receipts, strict=True)):
            found = results_for_rows().filter(uuid__in=[receipt.id for _, receipt in batch])
            stored = found.select_related("payload")
            by_id = {str(result.uuid): result for result in stored}
            for item, receipt in batch:
                detail = msgspec.to_builtins(to_detail(by_id[receipt.id]))
                del detail["id"], detail["received_at"]
                if item.result.measured_at is None:
                    detail["date"] = detail["measured_at"] = None
                on_detail(detail)
        transaction.set_rollback(True)
