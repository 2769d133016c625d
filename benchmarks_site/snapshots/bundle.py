"""Reads a bundle that has been built. Each file comes out of the stored zip, so the two agree."""

from collections.abc import Iterator
from typing import IO
from zipfile import ZipFile

from django.core.files.storage import default_storage

from benchmarks_site.jobs import storage
from benchmarks_site.snapshots.models import Snapshot

_CHUNK_BYTES = 2**16


def problem_with(snapshot: Snapshot) -> str | None:
    if snapshot.state == Snapshot.State.FAILED:
        return f"The bundle could not be built, and will be tried again. {snapshot.reason}"
    if snapshot.state == Snapshot.State.READY and not storage.exists(snapshot.files.get()):
        # It is not built again, because another release might draw other bytes.
        return "The bundle is missing from the site's storage. Staff can restore it from a backup."
    return None


def open_bundle(snapshot: Snapshot) -> IO[bytes]:
    return default_storage.open(snapshot.files.get().storage_name)


def file_sizes_bytes(snapshot: Snapshot) -> dict[str, int]:
    with open_bundle(snapshot) as file, ZipFile(file) as archive:
        return {member.filename: member.file_size for member in archive.infolist()}


def read_file(snapshot: Snapshot, name: str) -> Iterator[bytes]:
    with open_bundle(snapshot) as file, ZipFile(file) as archive, archive.open(name) as member:
        while chunk := member.read(_CHUNK_BYTES):
            yield chunk
