"""Dumps and loads tables as lines of JSON that mean the same on SQLite and PostgreSQL.

A backup may be older than this release, so its models are built from the migrations that it lists.
"""

import base64
import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Field, JSONField, Model, TextField
from django.db.models.functions import Cast

_BATCH_ROWS = 200
_BATCH_BYTES = 4 * 2**20

Migrations = Collection[tuple[str, str]]


def fields_by_column(model: type[Model]) -> dict[str, "Field[Any, Any]"]:
    fields = model._meta.local_concrete_fields
    return {str(field.column): field for field in fields if not field.generated}


def _as_text(value: object) -> str:
    if isinstance(value, bytes | memoryview):
        return base64.b64encode(value).decode()
    return str(value)


def dump_rows(model: type[Model]) -> Iterator[bytes]:
    """Yields each of a table's rows as one line of JSON."""
    # JSON stays the text that was stored, so that its null is not taken for SQL's.
    selected: list[Any] = [
        Cast(field.attname, TextField()) if isinstance(field, JSONField) else field.attname
        for field in fields_by_column(model).values()
    ]
    encode = json.JSONEncoder(default=_as_text, separators=(",", ":")).encode
    rows = model._base_manager.order_by("pk").values_list(*selected)
    for row in rows.iterator(_BATCH_ROWS):
        yield f"{encode(row)}\n".encode()


def _batches(lines: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch, size_bytes = [], 0
    for line in lines:
        batch.append(line)
        size_bytes += len(line)
        if len(batch) == _BATCH_ROWS or size_bytes >= _BATCH_BYTES:
            yield batch
            batch, size_bytes = [], 0
    yield batch


def load_rows(model: type[Model], columns: list[str], lines: Iterable[bytes]) -> None:
    """Inserts rows with plain SQL, because saving a model would overwrite its automatic dates."""
    connection = connections[DEFAULT_DB_ALIAS]
    fields = [fields_by_column(model)[column] for column in columns]
    quote = connection.ops.quote_name
    insert = (
        f"INSERT INTO {quote(model._meta.db_table)} ({', '.join(map(quote, columns))}) "
        f"VALUES ({', '.join(['%s'] * len(columns))})"
    )

    def prepared(field: "Field[Any, Any]", value: Any) -> Any:
        if value is None or isinstance(field, JSONField):
            return value
        return field.get_db_prep_save(field.to_python(value), connection)

    with connection.cursor() as cursor:
        for batch in _batches(lines):
            cursor.executemany(insert, [list(map(prepared, fields, json.loads(x))) for x in batch])


def applied_migrations() -> list[tuple[str, str]]:
    return sorted(MigrationRecorder(connection).applied_migrations())


def unknown_migrations(migrations: Migrations) -> list[str]:
    """Returns the names of those migrations that this release does not have."""
    known = MigrationLoader(None).disk_migrations
    return [f"{app}.{name}" for app, name in migrations if (app, name) not in known]


def models_by_table(migrations: Migrations) -> dict[str, type[Model]]:
    """Returns each table's model after these migrations, including many-to-many tables."""
    apps = MigrationLoader(None).project_state(list(migrations)).apps
    return {
        model._meta.db_table: model
        for model in apps.get_models(include_auto_created=True)
        if model._meta.managed and not model._meta.proxy
    }


def _drop_tables() -> None:
    """Drops the site's tables by their prefix, so a newer release's go but other programs' stay."""
    labels = {"django", *(app for app, _ in applied_migrations())}
    prefixes = tuple(f"{label}_" for label in labels)
    with connection.cursor() as cursor:
        cascade = " CASCADE" if connection.vendor == "postgresql" else ""
        for table in connection.introspection.table_names(cursor):
            if table.startswith(prefixes):
                cursor.execute(f"DROP TABLE {connection.ops.quote_name(table)}{cascade}")


def recreate_empty_tables(migrations: Migrations) -> None:
    """Drops the site's tables, and creates empty ones by applying exactly these migrations."""
    _drop_tables()
    executor = MigrationExecutor(connection)
    wanted = set(migrations)
    whole_plan = executor.migration_plan(executor.loader.graph.leaf_nodes(), clean_start=True)
    state = None
    for step in whole_plan:
        if (step[0].app_label, step[0].name) in wanted:
            state = executor.migrate([], plan=[step], state=state)
            # PostgreSQL alters no table while checks on its rows are pending.
            connection.check_constraints()
    with connection.cursor() as cursor:
        # A migration may have added rows, which the backup has too.
        for table in models_by_table(migrations):
            cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")
