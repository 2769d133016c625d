"""Makes a backup, while the site goes on running."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec
from django.conf import settings
from django.core.files.storage import default_storage
from django.db.models import Model
from django.utils import timezone

from benchmarks_site.core.database import one_moment
from benchmarks_site.operations.backups.archive import (
    FORMAT_VERSION,
    MANIFEST,
    BackupError,
    Manifest,
    Member,
    Table,
    add_member,
    add_stored_file,
    is_backup,
)
from benchmarks_site.operations.backups.tables import (
    applied_migrations,
    dump_rows,
    fields_by_column,
    models_at,
    unknown_migrations,
)
from runners import __version__


@contextmanager
def private_replacement(path: Path) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, and that takes this name once it is whole."""
    handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=".partial")
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _add_table(archive: ZipFile, name: str, model: type[Model]) -> Table:
    member = add_member(archive, f"tables/{name}.jsonl", dump_rows(model))
    return Table(name, list(fields_by_column(model)), model._base_manager.count(), member)


def _stored_names(folder: str = "") -> Iterator[str]:
    with suppress(FileNotFoundError):
        folders, files = default_storage.listdir(folder)
        yield from (folder + name for name in sorted(files))
        for name in sorted(folders):
            yield from _stored_names(f"{folder}{name}/")


def _add_files(archive: ZipFile, warn: Callable[[str], None]) -> Iterator[Member]:
    for name in _stored_names():
        try:
            file = default_storage.open(name)
        except FileNotFoundError:
            # A draft, which has been given its name since.
            continue
        with file:
            member = add_stored_file(archive, name, file)
        named = PurePosixPath(name).name
        if re.fullmatch("[0-9a-f]{64}", named) and named != member.sha256:
            warn(f"{name} is left out: it is still being written, or is damaged.")
        else:
            yield member


def _fill(archive: ZipFile, warn: Callable[[str], None]) -> Manifest:
    with one_moment():
        created_at = timezone.now().isoformat(timespec="seconds")
        migrations = applied_migrations()
        if not migrations:
            raise BackupError(
                "The database is empty. Set PARETOBOARD_HOME and DATABASE_URL as for `serve`."
            )
        if unknown := unknown_migrations(migrations):
            raise BackupError(
                f"A newer release has changed the database ({unknown[0]}). Back it up with that."
            )
        tables = [_add_table(archive, *entry) for entry in sorted(models_at(migrations).items())]
    # After the rows, because a file is stored before any row names it.
    files = list(_add_files(archive, warn))
    key = add_member(archive, "secret_key", [settings.SECRET_KEY.encode()])
    return Manifest(FORMAT_VERSION, __version__, created_at, migrations, tables, files, key)


def write_backup(path: Path, warn: Callable[[str], None]) -> Manifest:
    if path.exists() and not (path.is_file() and is_backup(path)):
        raise BackupError(f"{path} exists, and is not an earlier backup. Choose another name.")
    if path.resolve().is_relative_to(Path(settings.MEDIA_ROOT).resolve()):
        raise BackupError(f"{path} is among the files to be backed up. Choose another folder.")
    with (
        private_replacement(path) as file,
        ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        manifest = _fill(archive, warn)
        archive.writestr(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
    return manifest
