"""Keeps files in Django's storage under their hash, so that equal files are stored once."""

import hashlib
import shutil
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

from django.core.files import File
from django.core.files.storage import default_storage
from django.utils import timezone

from benchmarks_site.jobs.models import ModelFile, StoredFile, Workload
from runners.protocol.job import JobFile

FOLDER = "blobs"
_CHUNK_BYTES = 2**20
# An unused file is kept this long, because a file is stored before the row that uses it, and
# because a running backup may be about to read it.
_GRACE_PERIOD = timedelta(hours=6)


class _MovableFile(File[bytes]):
    def temporary_file_path(self) -> str:
        """Tells a storage on the same disk that it may rename the file rather than copy it."""
        return str(self.name)


def exists(stored: StoredFile) -> bool:
    """Returns whether the file is really in the storage, and not only in the database."""
    return default_storage.exists(stored.storage_name)


def find_for_agents(sha256: str) -> StoredFile | None:
    """Returns the file with this hash if it belongs to a model file or a workload.

    Snapshot bundles and imported files are stored here too, but they have their own routes, with
    their own rules of access.
    """
    if any(kind.objects.filter(files__sha256=sha256).exists() for kind in (ModelFile, Workload)):
        return StoredFile.objects.filter(sha256=sha256).first()
    return None


def _find_and_touch(sha256: str) -> StoredFile | None:
    """Returns the stored file with this hash, if there is one, and restarts its grace period."""
    matching = StoredFile.objects.filter(sha256=sha256)
    return matching.first() if matching.update(stored_at=timezone.now()) else None


def _save(sha256: str, content: File[bytes]) -> StoredFile:
    size_bytes = content.size
    name = default_storage.save(f"{FOLDER}/{sha256}", content)
    fields = {"size_bytes": size_bytes, "storage_name": name}
    stored, is_new = StoredFile.objects.get_or_create(sha256=sha256, defaults=fields)
    if not is_new and stored.storage_name != name:
        # Either another process was quicker, or the row's own file has gone missing.
        if exists(stored):
            default_storage.delete(name)
        else:
            StoredFile.objects.filter(pk=stored.pk).update(storage_name=name)
    return stored


def _store(sha256: str, content: File[bytes]) -> StoredFile:
    existing = _find_and_touch(sha256)
    if existing and exists(existing):
        return existing
    return _save(sha256, content)


def store_upload(upload: File[bytes]) -> StoredFile:
    digest = hashlib.sha256()
    for chunk in upload.chunks(_CHUNK_BYTES):
        digest.update(chunk)
    return _store(digest.hexdigest(), upload)


def store_from(folder: Path, files: Iterable[JobFile]) -> list[StoredFile]:
    """Stores these files of a folder. They may be moved out of it rather than copied."""
    stored = []
    for file in files:
        with (folder / file.path).open("rb") as content:
            stored.append(_store(file.sha256, _MovableFile(content)))
    return stored


def copy_out(sha256: str, path: Path) -> None:
    """Copies a stored file to a local path."""
    name = StoredFile.objects.get(sha256=sha256).storage_name
    path.parent.mkdir(parents=True, exist_ok=True)
    with default_storage.open(name) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target, _CHUNK_BYTES)


def delete_unused() -> None:
    """Deletes the files that no row refers to, once their grace period is over."""
    old = StoredFile.objects.filter(stored_at__lt=timezone.now() - _GRACE_PERIOD)
    # This covers every model that refers to stored files, whichever app it is in.
    unused = {relation.name: None for relation in StoredFile._meta.related_objects}
    for stored in old.filter(**unused):
        if old.filter(pk=stored.pk).delete()[0]:
            default_storage.delete(stored.storage_name)
