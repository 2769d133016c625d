"""A table's rows as lines of JSON that mean the same on both databases."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Field, JSONField, Model, TextField
from django.db.models.functions import Cast

_BATCH_ROWS = 200
_BATCH_BYTES = 4 * 2**20


def fields_by_column(model: type[Model]) -> dict[str, "Field[Any, Any]"]:
    fields = model._meta.local_concrete_fields
    return {str(field.column): field for field in fields if not field.generated}


def _as_text(value: object) -> str:
    if isinstance(value, bytes | memoryview):
        return base64.b64encode(value).decode()
    return str(value)


def dump_rows(model: type[Model]) -> Iterator[bytes]:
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
    """In plain SQL, because saving a model would put the time of day in its automatic dates."""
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
