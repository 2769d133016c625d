"""Restores a backup completely, or else leaves the site as it was."""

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
    open_verified,
    sha256_of,
    stored_name,
)
from benchmarks_site.operations.backups.backup import atomic_private_file
from benchmarks_site.operations.backups.tables import (
    load_rows,
    models_by_table,
    recreate_empty_tables,
    unknown_migrations,
)

# Whatever else a site holds either ships with it, or was added through an account or a token.
_USER_DATA = {
    "accounts": ("auth_user", "TRUE"),
    "tokens": ("fleet_token", "TRUE"),
    "results": ("results_result", "NOT shipped"),
    "prices": ("catalog_price", "NOT shipped"),
    "snapshots": ("snapshots_snapshot", "TRUE"),
}


def _kinds_of_user_data() -> Iterator[str]:
    """Yields the kinds of user data present. It uses SQL, as the schema may be any release's."""
    with connection.cursor() as cursor:
        tables = connection.introspection.table_names(cursor)
        for label, (table, condition) in _USER_DATA.items():
            if table in tables:
                cursor.execute(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1")
                if cursor.fetchone():
                    yield label


@contextmanager
def _restoring_files(archive: ZipFile, manifest: Manifest) -> Iterator[None]:
    """Copies the backup's files into storage, and removes the new ones if the block fails.

    Files are named by their hash, so an existing file is either identical or damaged.
    """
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
    """Replaces all of the site's tables with the backup's, in one transaction."""
    models = models_by_table(manifest.migrations)
    step = "its tables"
    try:
        # Both databases can roll back a change of schema. SQLite needs its checks off beforehand.
        with connection.constraint_checks_disabled(), transaction.atomic():
            recreate_empty_tables(manifest.migrations)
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
    """Restores a backup, with the schema that it had. Call it inside `exclusive_site_lock`."""
    with open_verified(path) as (archive, manifest):
        if unknown := unknown_migrations(manifest.migrations):
            raise BackupError(
                f"The backup is from a newer release ({manifest.release}), and needs the "
                f"migration {unknown[0]}. Upgrade first."
            )
        if not replace and (kinds := ", ".join(_kinds_of_user_data())):
            raise BackupError(
                f"This site has data of its own ({kinds}). To discard it, add --replace."
            )
        key = archive.read(manifest.secret_key.name)
        is_key_from_environment = open_home()[1] != settings.SECRET_KEY
        with (
            atomic_private_file(settings.HOME / "secret_key") as key_file,
            _restoring_files(archive, manifest),
        ):
            key_file.write(key)
            key_file.flush()
            _replace_database(archive, manifest)
    if is_key_from_environment and settings.SECRET_KEY.encode() != key:
        warn("PARETOBOARD_SECRET_KEY is not the backup's key, so everyone has to sign in again.")
    return manifest
