"""The tables as some set of migrations left them, which may be older than this release."""

from collections.abc import Collection

from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model

Migrations = Collection[tuple[str, str]]


def applied_migrations() -> list[tuple[str, str]]:
    return sorted(MigrationRecorder(connection).applied_migrations())


def unknown_migrations(migrations: Migrations) -> list[str]:
    known = MigrationLoader(None).disk_migrations
    return [f"{app}.{name}" for app, name in migrations if (app, name) not in known]


def models_at(migrations: Migrations) -> dict[str, type[Model]]:
    """By table, with the tables behind many-to-many fields."""
    apps = MigrationLoader(None).project_state(list(migrations)).apps
    return {
        model._meta.db_table: model
        for model in apps.get_models(include_auto_created=True)
        if model._meta.managed and not model._meta.proxy
    }


def _drop_tables() -> None:
    """By name, so that the tables of a newer release go too, and those of other programs stay."""
    labels = {"django", *(app for app, _ in applied_migrations())}
    prefixes = tuple(f"{label}_" for label in labels)
    with connection.cursor() as cursor:
        cascade = " CASCADE" if connection.vendor == "postgresql" else ""
        for table in connection.introspection.table_names(cursor):
            if table.startswith(prefixes):
                cursor.execute(f"DROP TABLE {connection.ops.quote_name(table)}{cascade}")


def rebuild_empty(migrations: Migrations) -> None:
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
        for table in models_at(migrations):
            cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")
