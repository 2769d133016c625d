"""Reads and writes many rows at once, with raw SQL where the ORM is too slow.

For each row that it writes, the ORM takes ten times as long as the database does.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import msgspec
from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models import F, Lookup, QuerySet

ItemT = TypeVar("ItemT")
RowT = TypeVar("RowT", bound=models.Model)
# Older versions of SQLite allow only 999 parameters in a query.
VALUES_PER_QUERY = 900


def batches(items: Iterable[ItemT], size: int = VALUES_PER_QUERY) -> Iterator[list[ItemT]]:
    """Yields the items in lists of at most `size`, which by default fit in one query."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def prefer_indexes() -> None:
    """Makes PostgreSQL favour indexes for the rest of the current transaction.

    Otherwise it scans a whole table for every batch of look-ups.
    """
    connection = connections[DEFAULT_DB_ALIAS]
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SET LOCAL random_page_cost = 1")


def reserve_ids(model: type[models.Model], count: int) -> Sequence[int]:
    """Returns ascending primary keys for `count` rows that are about to be inserted.

    Call it in an exclusive transaction, and insert the rows before calling it again, because SQLite
    would return the same keys.
    """
    if not count:
        return []
    connection, table = connections[DEFAULT_DB_ALIAS], model._meta.db_table
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute(
                "SELECT nextval((SELECT pg_get_serial_sequence(%s, 'id')::regclass)) "
                "FROM generate_series(1, %s)",
                [table, count],
            )
            return sorted(pk for (pk,) in cursor.fetchall())
        cursor.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = %s", [table])
        (last_id,) = cursor.fetchone()
        return range(last_id + 1, last_id + 1 + count)


def _adapter(field: "models.Field[Any, Any]") -> Callable[[Any], object] | None:
    """Returns a function that converts this field's values for the driver, if they need one."""
    connection = connections[DEFAULT_DB_ALIAS]
    if isinstance(field, models.JSONField):
        return lambda value: msgspec.json.encode(value).decode()
    if isinstance(field, models.UUIDField):
        return lambda value: str(value).replace("-", "")
    if isinstance(field, models.DateField) and connection.vendor != "postgresql":
        return partial(field.get_db_prep_value, connection=connection, prepared=True)
    return None


def insert_rows(
    model: type[models.Model], field_names: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Inserts rows whose values are in the order of `field_names`. Other fields get defaults."""
    connection = connections[DEFAULT_DB_ALIAS]
    by_name = {field.attname: field for field in model._meta.concrete_fields}
    fields = [by_name.pop(name) for name in field_names]
    default_fields = [field for field in by_name.values() if not field.primary_key]
    defaults = [field.get_default() for field in default_fields]
    fields += default_fields
    adapters = [(index, adapt) for index, field in enumerate(fields) if (adapt := _adapter(field))]

    def adapt_row(row: Sequence[object]) -> list[Any]:
        values = [*row, *defaults]
        for index, adapt in adapters:
            if values[index] is not None:
                values[index] = adapt(values[index])
        return values

    quote = connection.ops.quote_name
    columns = ", ".join(quote(str(field.column)) for field in fields)
    target = f"{quote(model._meta.db_table)} ({columns})"
    cursor: Any
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(adapt_row(row))
        else:
            placeholders = ", ".join(["%s"] * len(fields))
            cursor.executemany(
                f"INSERT INTO {target} VALUES ({placeholders})", map(adapt_row, rows)
            )


def update_texts(model: type[models.Model], column: str, text_by_id: dict[int, str]) -> None:
    """Sets one text column of many rows, each to its own value."""
    if text_by_id:
        connection = connections[DEFAULT_DB_ALIAS]
        table, column = map(connection.ops.quote_name, (model._meta.db_table, column))
        with connection.cursor() as cursor:
            changes = [(text, pk) for pk, text in text_by_id.items()]
            cursor.executemany(f"UPDATE {table} SET {column} = %s WHERE id = %s", changes)


class _InIdList(Lookup[str]):
    """Tests whether a column is in a list of ids, given as one comma-separated string."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        column, parameters = self.process_lhs(compiler, connection)
        if connection.vendor == "postgresql":
            # The subquery hides the number of ids. If the query planner knew it, it would hash
            # the whole table instead of looking each id up in the index.
            return f"{column} = ANY((SELECT %s)::bigint[])", [*parameters, f"{{{self.rhs}}}"]
        return f"{column} IN (SELECT value FROM json_each(%s))", [*parameters, f"[{self.rhs}]"]


def filter_by_ids(rows: QuerySet[RowT], ids: Iterable[int]) -> QuerySet[RowT]:
    """Filters a queryset to these ids, however many there are.

    The ids are sent as one parameter, because SQLite limits the number of parameters and the ORM is
    slow to prepare each one.
    """
    return rows.filter(_InIdList(F("pk"), ",".join(map(str, ids))))
