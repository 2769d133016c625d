"""Reads and writes many rows at once, and holds the site's raw SQL for doing so.

A path that bypasses the ORM belongs here only if the ORM makes a whole request over 25% slower.
Each one gives what was measured on a site with a million results, on SQLite and PostgreSQL.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import msgspec
from django.db import DEFAULT_DB_ALIAS, connections, models
from django.db.models import F, Lookup, QuerySet, TextField
from django.db.models.functions import Cast

from benchmarks_site.core.grouping import VALUES_PER_QUERY

RowT = TypeVar("RowT", bound=models.Model)
# Each row takes three parameters.
_ROWS_PER_UPDATE = VALUES_PER_QUERY // 3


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
    """Inserts rows whose values are in the order of `field_names`. Other fields get defaults.

    With `bulk_create`, uploads take 1.4 to 1.5 times as long, and imports 1.6 times.
    """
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
    rows = [model(pk=pk, **{column: text}) for pk, text in text_by_id.items()]
    model._default_manager.bulk_update(rows, [column], batch_size=_ROWS_PER_UPDATE)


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
    slow to prepare each one. With `pk__in`, a page of 1,000 results takes up to 1.9 times as long.
    """
    return rows.filter(_InIdList(F("pk"), ",".join(map(str, ids))))


def as_text(column: str) -> Cast:
    """Selects an id, a time or JSON as text, for `read_id`, `read_time` or msgspec to read.

    With Django's own conversions, the CSV export takes 1.4 times as long.
    """
    return Cast(column, TextField())


def read_id(text: str) -> str:
    """Adds the dashes that SQLite leaves out of a UUID."""
    if len(text) != 32:
        return text
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def read_time(text: str) -> datetime:
    """Reads a stored time. It is always in UTC, though only PostgreSQL says so."""
    return datetime.fromisoformat(text.removesuffix("+00") + "Z")
