"""Recognises temporary failures, such as a full disk, after which the same request can succeed."""

import errno
import logging
import shutil
import sqlite3
import tempfile
from dataclasses import dataclass

from django.conf import settings
from django.core.management import CommandError
from django.db import OperationalError as DjangoOperationalError

# With less than this free, the database can't be relied on to store even one upload.
_MIN_FREE_BYTES = 2**20
_NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Outage:
    """A temporary failure, with a sentence for users and the time to wait before retrying."""

    cause: str
    retry_after_s: int

    @property
    def detail(self) -> str:
        return f"{self.cause} Try again in {self.retry_after_s} s."


DISK_FULL = Outage("The site's disk is full, so it can't store anything for now.", 30)
DATABASE_DISK_FULL = Outage("The database's disk is full, so it can't store anything for now.", 30)
DATABASE_DOWN = Outage("The site's database does not answer. It may be restarting.", 5)
DATABASE_LOCKED = Outage("The site's database is locked by another write.", 5)
RESTORING = Outage("A backup is being restored to this site.", 30)


class RestoreRunningError(CommandError, DjangoOperationalError):
    """A backup is being restored, so the database must not be used.

    A command prints this and exits, and a request treats it as an unavailable database.
    """

    def __init__(self) -> None:
        super().__init__(f"{RESTORING.cause} Try again once that is done.")


def is_disk_full() -> bool:
    """Returns whether the data folder has run out of space, inodes or quota."""
    if shutil.disk_usage(settings.HOME).free < _MIN_FREE_BYTES:
        return True
    try:
        with tempfile.TemporaryFile(dir=settings.HOME) as probe:
            probe.write(b"probe")
    except OSError as error:
        return error.errno in _NO_SPACE_ERRNOS
    return False


def _sqlite_outage(error: sqlite3.OperationalError) -> Outage | None:
    # The low byte of an extended result code is the primary code.
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code == sqlite3.SQLITE_FULL:
        return DISK_FULL
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return DATABASE_LOCKED
    if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
        return DISK_FULL if is_disk_full() else DATABASE_DOWN
    return None


def _postgresql_outage(error: BaseException) -> Outage | None:
    # Importing psycopg at the top would slow the start of every command, even on SQLite.
    from psycopg import OperationalError, errors

    if isinstance(error, errors.DiskFull):
        return DATABASE_DISK_FULL
    if isinstance(error, errors.DeadlockDetected | errors.LockNotAvailable):
        return DATABASE_LOCKED
    if not isinstance(error, OperationalError):
        return None
    # There is no SQLSTATE when the server was not reached. The others are a failed connection
    # (08), a server that is stopping or starting (57P), and too many connections (53300).
    is_down = error.sqlstate is None or error.sqlstate.startswith(("08", "57P", "53300"))
    return DATABASE_DOWN if is_down else None


def _direct_outage(error: BaseException) -> Outage | None:
    """Returns the outage that this exception stands for, ignoring its causes."""
    if isinstance(error, RestoreRunningError):
        return RESTORING
    if isinstance(error, OSError):
        return DISK_FULL if error.errno in _NO_SPACE_ERRNOS else None
    if isinstance(error, sqlite3.OperationalError):
        return _sqlite_outage(error)
    return _postgresql_outage(error)


def find_outage(error: BaseException | None) -> Outage | None:
    """Returns the outage that led to an exception, or None if it has some other cause."""
    # Django wraps the driver's error, and cleaning up after one often raises another.
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        error = error.__cause__ or error.__context__
    return next(filter(None, map(_direct_outage, reversed(chain))), None)


def shorten_outage_record(record: logging.LogRecord) -> bool:
    """Replaces an outage's traceback with one line, as a logging filter.

    Otherwise every request and task would log the same traceback.
    """
    if record.exc_info and (outage := find_outage(error := record.exc_info[1])):
        message = " ".join(str(error).split())
        record.msg, record.args = f"{outage.cause} ({message})", ()
        record.exc_info = record.exc_text = None
    return True
