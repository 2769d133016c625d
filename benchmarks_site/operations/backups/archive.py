"""The format: a zip file, whose manifest lists every other member with its SHA-256."""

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
_FILES = "files/"
_CHUNK_BYTES = 2**20


class BackupError(Exception):
    """Its text is for the user."""


class Member(msgspec.Struct):
    name: str
    sha256: str


class Table(msgspec.Struct):
    """Its member has a row on each line, as a JSON array in the order of `columns`."""

    name: str
    columns: list[str]
    rows: int
    member: Member


class _Header(msgspec.Struct):
    """What every format will begin with."""

    format_version: int
    release: str


class Manifest(_Header):
    created_at: str
    migrations: list[tuple[str, str]]
    tables: list[Table]
    files: list[Member]
    secret_key: Member

    @property
    def contents(self) -> str:
        rows, files = sum(table.rows for table in self.tables), len(self.files)
        return f"{rows:,} rows and {files:,} file{'' if files == 1 else 's'}"


def chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, _CHUNK_BYTES), b"")


def sha256_of(file: IO[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks(file):
        digest.update(chunk)
    return digest.hexdigest()


def stored_name(member: Member) -> str:
    return member.name.removeprefix(_FILES)


def _add(archive: ZipFile, entry: str | ZipInfo, content: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    with archive.open(entry, "w", force_zip64=True) as member:
        for chunk in content:
            digest.update(chunk)
            member.write(chunk)
    return digest.hexdigest()


def add_member(archive: ZipFile, name: str, content: Iterable[bytes]) -> Member:
    return Member(name, _add(archive, name, content))


def add_stored_file(archive: ZipFile, name: str, file: IO[bytes]) -> Member:
    # Not compressed, because weights shrink little and would take minutes.
    entry = ZipInfo(_FILES + name, time.gmtime()[:6])
    return Member(entry.filename, _add(archive, entry, chunks(file)))


def is_backup(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            msgspec.json.decode(archive.read(MANIFEST), type=_Header)
    except (OSError, BadZipFile, KeyError, zlib.error, msgspec.DecodeError):
        return False
    return True


def _verified_manifest(archive: ZipFile) -> Manifest:
    text = archive.read(MANIFEST)
    header = msgspec.json.decode(text, type=_Header)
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
def verified(path: Path) -> Iterator[tuple[ZipFile, Manifest]]:
    """Reads the whole archive once, so that damage is found before anything is changed."""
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
