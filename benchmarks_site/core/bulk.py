"""Looks up and writes many rows at once. The ORM takes ten times the database's time over a row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import msgspec
from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models import F, Lookup, QuerySet

ItemT = TypeVar("ItemT")
RowT = TypeVar("RowT", bound=models.Model)
# Older SQLite takes 999 parameters in a query.
VALUES_PER_QUERY = 900


def batches(items: Iterable[ItemT], size: int = VALUES_PER_QUERY) -> Iterator[list[ItemT]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def prefer_indexes() -> None:
    """For the rest of this transaction. PostgreSQL would scan a whole table for every batch."""
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL random_page_cost = 1")


def reserve_ids(kind: type[models.Model], count: int) -> Sequence[int]:
    """Rising, for rows to be added in this exclusive transaction. Use them before asking again."""
    if not count:
        return []
    connection, table = connections[DEFAULT_DB_ALIAS], kind._meta.db_table
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(
                "SELECT nextval((SELECT pg_get_serial_sequence(%s, 'id')::regclass)) "
                "FROM generate_series(1, %s)",
                [table, count],
            )
            return sorted(pk for (pk,) in cursor.fetchall())
        cursor.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = %s", [table])
        (last,) = cursor.fetchone()
        return range(last + 1, last + 1 + count)


def _adapter(field: "models.Field[Any, Any]") -> Callable[[Any], object] | None:
    """For a value that the drivers don't take as it is."""
    connection = connections[DEFAULT_DB_ALIAS]
    if isinstance(field, models.JSONField):
        return lambda value: msgspec.json.encode(value).decode()
    if isinstance(field, models.UUIDField):
        return lambda value: str(value).replace("-", "")
    if isinstance(field, models.DateField) and connection.vendor != "postgresql":
        return partial(field.get_db_prep_value, connection=connection, prepared=True)
    return None


def insert_rows(
    kind: type[models.Model], names: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """The fields that are not named get their defaults."""
    connection = connections[DEFAULT_DB_ALIAS]
    by_name = {field.attname: field for field in kind._meta.concrete_fields}
    fields = [by_name.pop(name) for name in names]
    others = [field for field in by_name.values() if not field.primary_key]
    defaults = [field.get_default() for field in others]
    fields += others
    adapters = [(at, adapt) for at, field in enumerate(fields) if (adapt := _adapter(field))]

    def adapted(row: Sequence[object]) -> list[Any]:
        values = [*row, *defaults]
        for at, adapt in adapters:
            if values[at] is not None:
                values[at] = adapt(values[at])
        return values

    quote = connection.ops.quote_name
    target = f"{quote(kind._meta.db_table)} ({', '.join(quote(str(f.column)) for f in fields)})"
    cursor: Any
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(adapted(row))
        else:
            marks = ", ".join(["%s"] * len(fields))
            cursor.executemany(f"INSERT INTO {target} VALUES ({marks})", map(adapted, rows))


def update_texts(kind: type[models.Model], column: str, texts: dict[int, str]) -> None:
    """Gives each row, by its id, its own text."""
    if texts:
        connection = connections[DEFAULT_DB_ALIAS]
        table, column = map(connection.ops.quote_name, (kind._meta.db_table, column))
        with connection.cursor() as cursor:
            changes = [(text, pk) for pk, text in texts.items()]
            cursor.executemany(f"UPDATE {table} SET {column} = %s WHERE id = %s", changes)


class _Among(Lookup[str]):
    """Its right side is whole numbers joined by commas."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, parameters = self.process_lhs(compiler, connection)
        if connection.vendor == "postgresql":
            # If it could count them, it would rather hash a whole table than look each one up.
            return f"{column} = ANY((SELECT %s)::bigint[])", [*parameters, f"{{{self.rhs}}}"]
        return f"{column} IN (SELECT value FROM json_each(%s))", [*parameters, f"[{self.rhs}]"]


def with_ids(rows: QuerySet[RowT], ids: Iterable[int]) -> QuerySet[RowT]:
    """They go as one value, since SQLite limits how many there are and the ORM is slow on each."""
    return rows.filter(_Among(F("pk"), ",".join(map(str, ids))))
