"""Keeps the files that results were imported from, and says which a result rests on."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from uuid import UUID

import msgspec
from django.core.files import File as Content
from django.db import connection
from django.urls import reverse

from benchmarks_site.core.bulk import batches
from benchmarks_site.fleet.roles import Role
from benchmarks_site.imports.formats.registry import FORMATS
from benchmarks_site.imports.models import MAX_FILENAME_CHARS, Original
from benchmarks_site.imports.reader import File, Reading
from benchmarks_site.jobs.models import StoredFile
from benchmarks_site.jobs.storage import store_upload
from benchmarks_site.results.models import Result

# The name and the format of each file that a result rests on.
Basis = tuple[tuple[str, str], ...]


class ImportedFrom(msgspec.Struct):
    """A log holds paths and other models' names, so `name` and `url` are null for outsiders."""

    format: str
    title: str
    name: str | None
    # From the site's root.
    url: str | None


def bases_of(reading: Reading) -> list[Basis]:
    """For each draft. A table's rows all share one."""
    shared: dict[Basis, Basis] = {}
    bases = (
        tuple(dict.fromkeys((s.file, reading.formats[s.name]) for s in draft.sources))
        for draft in reading.drafts
    )
    return [shared.setdefault(basis, basis) for basis in bases]


def _link(original: Original, result_ids: Iterable[str]) -> None:
    """In SQL, as an object for each of 100,000 links would take seconds, under the lock."""
    links, results = Original.results.through._meta.db_table, Result._meta.db_table
    field = Result._meta.get_field("uuid")
    keys = (field.get_db_prep_value(UUID(text), connection) for text in result_ids)
    with connection.cursor() as cursor:
        for some in batches(keys):
            cursor.execute(
                f"INSERT INTO {links} (original_id, result_id) SELECT %s, id FROM {results} "
                f"WHERE uuid IN ({', '.join(['%s'] * len(some))})",
                [original.pk, *some],
            )


class Originals:
    """Stores each of an import's files once, when something new first rests on it."""

    def __init__(self, files: Sequence[File]) -> None:
        self._paths = {file.name: file.path for file in files}
        self._stored: dict[str, StoredFile] = {}
        self._originals: dict[tuple[str, str], Original] = {}

    def _original(self, name: str, kind: str) -> Original:
        if name not in self._stored:
            with self._paths[name].open("rb") as content:
                self._stored[name] = store_upload(Content(content))
        if (name, kind) not in self._originals:
            bare = "".join(filter(str.isprintable, PurePosixPath(name.replace("\\", "/")).name))
            self._originals[name, kind], _ = Original.objects.get_or_create(
                file=self._stored[name], format=kind, defaults={"name": bare[-MAX_FILENAME_CHARS:]}
            )
        return self._originals[name, kind]

    def keep(self, added: Iterable[tuple[str | None, Basis]]) -> None:
        """`added` has the id of each new result, or None for new prices."""
        # Two copies of a file are one original.
        resting = defaultdict[Original, dict[str | None, None]](dict)
        for result_id, basis in added:
            for name, kind in basis:
                resting[self._original(name, kind)][result_id] = None
        for kept, result_ids in resting.items():
            _link(kept, filter(None, result_ids))


def imported_from(result: Result, role: Role) -> list[ImportedFrom]:
    order = list(FORMATS)
    originals = sorted(result.originals.order_by("pk"), key=lambda kept: order.index(kept.format))
    return [
        ImportedFrom(
            kept.format,
            FORMATS[kept.format].TITLE,
            kept.name if role.sees_private else None,
            reverse("api:original", args=[kept.pk]) if role.sees_private else None,
        )
        for kept in originals
    ]
