"""Ids, times and JSON are several times quicker to read as text than as Django converts them."""

from datetime import datetime

from django.db.models import TextField
from django.db.models.functions import Cast


def as_text(column: str) -> Cast:
    return Cast(column, TextField())


def read_id(text: str) -> str:
    """SQLite stores it with no dashes."""
    if len(text) != 32:
        return text
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def read_time(text: str) -> datetime:
    """It is in UTC, which only PostgreSQL says."""
    return datetime.fromisoformat(text.removesuffix("+00") + "Z")
