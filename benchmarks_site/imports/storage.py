"""Finds the stored result that an imported one repeats, where their ids can't tell.

An id is made from what the files say, to the letter. The same run has another id when its names
are spelt another way, or when it comes without the power log or accuracy that it first came with.

Imports results: finds those that are new, and stores them.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from benchmarks_site.catalog.lookup import find_all
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.core.bulk import batches, insert_rows, prefer_indexes
from benchmarks_site.core.database import exclusive_transaction, one_moment
from benchmarks_site.fleet.models import Owner
from benchmarks_site.imports.drafts import UNOWNED, Imported
from benchmarks_site.imports.tables.text import TableError
from benchmarks_site.results import mlperf
from benchmarks_site.results.evaluation import FIGURES, NewResult
from benchmarks_site.results.ingest import ConflictError, Receipt, ingest, stored_hashes
from benchmarks_site.results.metrics import DERIVED_METRICS
from benchmarks_site.results.models import Payload, Result
from runners.protocol.result import MAX_NAME_CHARS

_SERIES = tuple(f"series__{name}" for name in ("model_id", "hardware_id", "units", "batch"))
# Keeps the time linear where a table has the same figures in thousands of rows.
_MAX_COMPARED = 20


class _Stored(NamedTuple):
    pk: int
    id: str
    owner_kind: str
    owner_name: str


def _said(document: bytes | memoryview, is_own_table: bool) -> dict[str, Any]:
    said: dict[str, Any] = msgspec.json.decode(zlib.decompress(document).lower())
    del said["id"], said["model"]["name"], said["hardware"]["name"]
    # Only in a table are these a person's words, and not the importer's.
    for name in () if is_own_table else ("notes", "warnings", "profile"):
        said.pop(name, None)
    # The rest is read from their names, which a change of case disguises.
    said["layers"] = [layer.get("time_ms") for layer in said.get("layers", [])]
    return said


def _is_within(part: Any, whole: Any) -> bool:
    if isinstance(part, dict) and isinstance(whole, dict):
        return all(_is_within(value, whole.get(name)) for name, value in part.items())
    return part in (None, "unknown", [], {}) or bool(part == whole)


def _has_owner(item: Imported, stored: _Stored) -> bool:
    """Whoever imported it, as the same file from two people is one result."""
    named = stored.owner_name.partition(", imported by ")[0]
    stated = named if stored.owner_kind == Owner.Kind.FILE else UNOWNED
    return stated.lower() == (item.owner_name or UNOWNED).lower()


def _is_shipped_submission(ours: dict[str, Any], theirs: dict[str, Any], stored: _Stored) -> bool:
    """Returns whether the stored result is the copy that ships of this MLPerf® Inference run."""
    first, second = (mlperf.entry_of(said.get("options", {})) for said in (ours, theirs))
    is_shipped = stored.owner_kind == Owner.Kind.SOURCE and theirs.get("suite") == mlperf.SUITE
    return is_shipped and first.submission == second.submission


def _alike(items: Sequence[Imported]) -> Iterator[tuple[Imported, list[_Stored]]]:
    """Each with the latest stored results of its model and hardware that have its figures."""
    models = find_all(Model, (item.result.model for item in items))
    hardware = find_all(Hardware, (item.result.hardware for item in items))
    wanted = defaultdict[tuple[Any, ...], list[Imported]](list)
    for item in items:
        result = item.result
        if result.model in models and result.hardware in hardware:
            entries = (models[result.model].pk, hardware[result.hardware].pk)
            sizes = (result.configuration.units, result.configuration.batch)
            figures = (getattr(result, name) for name in FIGURES)
            wanted[*entries, *sizes, result.origin, *figures].append(item)
    found = defaultdict[tuple[object, ...], list[_Stored]](list)
    # Whoever retracts a result for its power or an answer must be able to import it without.
    standing = Result.objects.filter(retracted_at=None).order_by("-pk")
    names = ("pk", "uuid", "series__owner__kind", "series__owner__name", *_SERIES, "origin")
    for batch in batches({key[0] for key in wanted}):
        rows = standing.filter(series__model__in=batch).values_list(*names, *FIGURES)
        for row in rows.iterator():
            if (key := row[4:]) in wanted and len(found[key]) < _MAX_COMPARED:
                found[key].append(_Stored(row[0], str(row[1]), *row[2:4]))
    return ((item, stored) for key, stored in found.items() for item in wanted[key])


def find_repeats(items: Sequence[Imported]) -> dict[str, str]:
    """The stored result's id, by the id of each item that says nothing more than it does."""
    repeats = {}
    for batch in batches(_alike([item for item in items if not item.states_id])):
        documents: dict[int, bytes | memoryview] = {}
        for keys in batches({stored.pk for _, alike in batch for stored in alike}):
            documents.update(Payload.objects.filter(pk__in=keys).values_list("pk", "document"))
        for item, alike in batch:
            ours = _said(item.result.document, item.is_own_table)
            for stored in alike:
                theirs = _said(documents[stored.pk], item.is_own_table)
                # An empty cell tells two rows of a table apart.
                is_same = ours == theirs if item.is_own_table else _is_within(ours, theirs)
                is_repeat = is_same and _has_owner(item, stored)
                if is_repeat or _is_shipped_submission(ours, theirs, stored):
                    repeats[item.result.id] = stored.id
                    break
    return repeats


_NAMES = tuple(f"series__{n}" for n in ("model_id", "hardware_id", "runtime", "precision", "batch"))


def _has_figures(result: NewResult, stored: Sequence[float | None]) -> bool:
    derived = DERIVED_METRICS.get(result.derived)
    for name, figure in zip(FIGURES, stored, strict=True):
        stated = None if name == derived else getattr(result, name)
        # A spreadsheet saves fewer digits than we export.
        if stated is not None and not math.isclose(stated, figure or 0, rel_tol=1e-6):
            return False
    return True


def _exports(results: Sequence[NewResult]) -> Iterator[NewResult]:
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
            if has_names and _has_figures(result, row[len(_NAMES) :]):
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
        differing = [
            r for i in items if hashes.get((r := i.result).id, r.content_sha256) != r.content_sha256
        ]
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
        if hashes.setdefault(result.id, result.content_sha256) != result.content_sha256:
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
    results = [
        msgspec.structs.replace(
            item.result,
            owner_id=owner_ids[item.owner_name],
            shipped=shipped,
            is_retracted=item.is_retracted,
            public=public or shipped,
        )
        for item in items
    ]
    # Another import may have stored some of them since the plan was made.
    receipts = ingest(results)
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
