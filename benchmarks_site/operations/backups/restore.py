"""Puts a backup in place, wholly or not at all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import ZipFile

from django.conf import settings
from django.core.files import File
from django.core.files.storage import default_storage
from django.core.management.color import no_style
from django.db import DatabaseError, connection, transaction

from benchmarks_site.core.environment import open_home
from benchmarks_site.operations.backups.archive import (
    BackupError,
    Manifest,
    sha256_of,
    stored_name,
    verified,
)
from benchmarks_site.operations.backups.backup import private_replacement
from benchmarks_site.operations.backups.tables import (
    load_rows,
    models_at,
    rebuild_empty,
    unknown_migrations,
)

# Whatever else a site holds either ships with it, or was added through an account or a token.
_OWN_DATA = {
    "accounts": ("auth_user", "TRUE"),
    "tokens": ("fleet_token", "TRUE"),
    "results": ("results_result", "NOT shipped"),
    "prices": ("catalog_price", "NOT shipped"),
    "snapshots": ("snapshots_snapshot", "TRUE"),
}


def _own_data() -> Iterator[str]:
    """In SQL, because the schema may be that of any release."""
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names(cursor)
        for label, (table, condition) in _OWN_DATA.items():
            if table in tables:
                cursor.execute(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1")
                if cursor.fetchone():
                    yield label


@contextmanager
def _files_added(archive: ZipFile, manifest: Manifest) -> Iterator[None]:
    """Files are named by their content, so a name that is taken holds the same, or is damaged."""
    added = []
    try:
        for member in manifest.files:
            name = stored_name(member)
            if default_storage.exists(name):
                with default_storage.open(name) as present:
                    if sha256_of(present) == member.sha256:
                        continue
                default_storage.delete(name)
            else:
                added.append(name)
            with archive.open(member.name) as content:
                file = File(content)
                file.size = archive.getinfo(member.name).file_size
                default_storage.save(name, file)
        yield
    except BaseException:
        for name in added:
            default_storage.delete(name)
        raise


def _replace_database(archive: ZipFile, manifest: Manifest) -> None:
    models = models_at(manifest.migrations)
    step = "its tables"
    try:
        # Both databases can roll back a change of schema. SQLite needs its checks off beforehand.
        with connection.constraint_checks_disabled(), transaction.atomic():
            rebuild_empty(manifest.migrations)
            for table in manifest.tables:
                step = f"the rows of {table.name}"
                with archive.open(table.member.name) as lines:
                    load_rows(models[table.name], table.columns, lines)
            step = "the links between its rows"
            connection.check_constraints()
            with connection.cursor() as cursor:
                for statement in connection.ops.sequence_reset_sql(no_style(), [*models.values()]):
                    cursor.execute(statement)
    except DatabaseError as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise BackupError(f"The database refused {step}: {cause}.") from None


def restore_backup(path: Path, *, replace: bool, warn: Callable[[str], None]) -> Manifest:
    """Leaves the schema as it was when the backup was made. Call it inside `exclusive_use`."""
    with verified(path) as (archive, manifest):
        if unknown := unknown_migrations(manifest.migrations):
            raise BackupError(
                f"The backup is from a newer release ({manifest.release}), and needs the "
                f"migration {unknown[0]}. Upgrade first."
            )
        if not replace and (own := ", ".join(_own_data())):
            raise BackupError(
                f"This site has data of its own ({own}). To discard it, add --replace."
            )
        key = archive.read(manifest.secret_key.name)
        is_key_from_environment = open_home()[1] != settings.SECRET_KEY
        with (
            private_replacement(settings.HOME / "secret_key") as key_file,
            _files_added(archive, manifest),
        ):
            key_file.write(key)
            key_file.flush()
            _replace_database(archive, manifest)
    if is_key_from_environment and settings.SECRET_KEY.encode() != key:
        warn("PARETOBOARD_SECRET_KEY is not the backup's key, so everyone has to sign in again.")
    return manifest
