"""Defines the backup format: a zip file whose manifest lists each member with its SHA-256."""

import hashlib
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import BadZipFile, ZipFile, ZipInfo

import msgspec

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_FILES_PREFIX = "files/"
_CHUNK_BYTES = 2**20


class BackupError(Exception):
    """Stops a backup or a restore, with a message for the user."""


class ArchiveMember(msgspec.Struct):
    name: str
    sha256: str


class TableDump(msgspec.Struct):
    """Describes one table. Each line of its member is a row, as a JSON array of `columns`."""

    name: str
    columns: list[str]
    rows: int
    member: ArchiveMember


class _ManifestHeader(msgspec.Struct):
    """Holds the fields that the manifest has in every version of the format."""

    format_version: int
    release: str


class Manifest(_ManifestHeader):
    created_at: str
    migrations: list[tuple[str, str]]
    tables: list[TableDump]
    files: list[ArchiveMember]
    secret_key: ArchiveMember

    @property
    def summary(self) -> str:
        rows, files = sum(table.rows for table in self.tables), len(self.files)
        return f"{rows:,} rows and {files:,} file{'' if files == 1 else 's'}"


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK_BYTES), b"")


def sha256_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks(file):
        digest.update(chunk)
    return digest.hexdigest()


def stored_name(member: ArchiveMember) -> str:
    """Returns the name that this member has in the site's file storage."""
    return member.name.removeprefix(_FILES_PREFIX)


def _write_member(archive: ZipFile, entry: str | ZipInfo, content: Iterable[bytes]) -> str:
    """Writes a member to the archive, and returns its SHA-256."""
    digest = hashlib.sha256()
    with archive.open(entry, "w", force_zip64=True) as member:
        for chunk in content:
            digest.update(chunk)
            member.write(chunk)
    return digest.hexdigest()


def add_member(archive: ZipFile, name: str, content: Iterable[bytes]) -> ArchiveMember:
    return ArchiveMember(name, _write_member(archive, name, content))


def add_stored_file(archive: ZipFile, name: str, file: IO[bytes]) -> ArchiveMember:
    # Files are not compressed, because weights shrink little and would take minutes.
    entry = ZipInfo(_FILES_PREFIX + name, time.gmtime()[:6])
    return ArchiveMember(entry.filename, _write_member(archive, entry, chunks(file)))


def is_backup(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            msgspec.json.decode(archive.read(MANIFEST), type=_ManifestHeader)
    except (OSError, BadZipFile, KeyError, zlib.error, msgspec.DecodeError):
        return False
    return True


def _verified_manifest(archive: ZipFile) -> Manifest:
    text = archive.read(MANIFEST)
    header = msgspec.json.decode(text, type=_ManifestHeader)
    if header.format_version > FORMAT_VERSION:
        raise BackupError(
            f"The backup is in a newer format, from release {header.release}. Upgrade first."
        )
    manifest = msgspec.json.decode(text, type=Manifest)
    for member in manifest.files:
        path = PurePosixPath(stored_name(member))
        if path.is_absolute() or ".." in path.parts or not path.parts:
            raise ValueError(f"{member.name} is outside the folder of files")
    for member in (manifest.secret_key, *(t.member for t in manifest.tables), *manifest.files):
        with archive.open(member.name) as file:
            if sha256_of(file) != member.sha256:
                raise ValueError(f"{member.name} does not match its checksum")
    return manifest


@contextmanager
def open_verified(path: Path) -> Iterator[tuple[ZipFile, Manifest]]:
    """Opens a backup and verifies every checksum, so damage is found before anything changes."""
    with path.open("rb") as file:
        try:
            archive = ZipFile(file)
            manifest = _verified_manifest(archive)
        except (
            BadZipFile,
            EOFError,
            KeyError,
            OSError,
            RuntimeError,
            ValueError,
            msgspec.DecodeError,
            zlib.error,
        ) as error:
            cause = str(error).strip('"') or "it ends too soon"
            raise BackupError(f"{path} is damaged, or is not a backup: {cause}.") from None
        yield archive, manifest
