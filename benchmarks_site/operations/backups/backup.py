"""Writes a backup while the site keeps running."""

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

from benchmarks_site.core.database import read_transaction
from benchmarks_site.operations.backups.archive import (
    FORMAT_VERSION,
    MANIFEST,
    ArchiveMember,
    BackupError,
    Manifest,
    TableDump,
    add_member,
    add_stored_file,
    is_backup,
)
from benchmarks_site.operations.backups.tables import (
    applied_migrations,
    dump_rows,
    fields_by_column,
    models_by_table,
    unknown_migrations,
)
from runners import __version__


@contextmanager
def atomic_private_file(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file that only its owner can read, and renames it to `path` once it is complete."""
    handle, temporary = tempfile.mkstemp(
        dir=path.parent, prefix=f".{path.name}.", suffix=".partial"
    )
    try:
        with os.fdopen(handle, "wb") as file:
            yield file
            file.flush()
            os.fsync(handle)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _add_table(archive: ZipFile, name: str, model: type[Model]) -> TableDump:
    member = add_member(archive, f"tables/{name}.jsonl", dump_rows(model))
    return TableDump(name, list(fields_by_column(model)), model._base_manager.count(), member)


def _stored_names(folder: str = "") -> Iterator[str]:
    """Yields the name of every stored file in this folder and below it."""
    with suppress(FileNotFoundError):
        folders, files = default_storage.listdir(folder)
        yield from (folder + name for name in sorted(files))
        for name in sorted(folders):
            yield from _stored_names(f"{folder}{name}/")


def _add_files(archive: ZipFile, warn: Callable[[str], None]) -> Iterator[ArchiveMember]:
    """Adds the stored files, and warns of any whose content does not match the hash in its name."""
    for name in _stored_names():
        try:
            file = default_storage.open(name)
        except FileNotFoundError:
            # It was a temporary file, and has been renamed since the folder was listed.
            continue
        with file:
            member = add_stored_file(archive, name, file)
        base_name = PurePosixPath(name).name
        if re.fullmatch("[0-9a-f]{64}", base_name) and base_name != member.sha256:
            warn(f"{name} is left out: it is still being written, or is damaged.")
        else:
            yield member


def _add_contents(archive: ZipFile, warn: Callable[[str], None]) -> Manifest:
    """Adds the tables, the files and the secret key, and returns their manifest."""
    with read_transaction():
        created_at = timezone.now().isoformat(timespec="seconds")
        migrations = applied_migrations()
        if not migrations:
            raise BackupError(
                "The database is empty. Set PARETOBOARD_HOME and DATABASE_URL as for `serve`."
            )
        if unknown := unknown_migrations(migrations):
            raise BackupError(
                f"A newer release has changed the database ({unknown[0]}). "
                "Use that release for the backup."
            )
        tables = [
            _add_table(archive, *entry) for entry in sorted(models_by_table(migrations).items())
        ]
    # Files are read after the rows, because a file is stored before any row refers to it.
    files = list(_add_files(archive, warn))
    key = add_member(archive, "secret_key", [settings.SECRET_KEY.encode()])
    return Manifest(FORMAT_VERSION, __version__, created_at, migrations, tables, files, key)


def write_backup(path: Path, warn: Callable[[str], None]) -> Manifest:
    """Writes a backup to `path`, where it may replace only an earlier backup."""
    if path.exists() and not (path.is_file() and is_backup(path)):
        raise BackupError(f"{path} exists, and is not an earlier backup. Choose another name.")
    if path.resolve().is_relative_to(Path(settings.MEDIA_ROOT).resolve()):
        raise BackupError(f"{path} is among the files to be backed up. Choose another folder.")
    with (
        atomic_private_file(path) as file,
        ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        manifest = _add_contents(archive, warn)
        archive.writestr(MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
    return manifest
