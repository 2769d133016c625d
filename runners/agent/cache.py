"""Keeps the site's files by their hashes, within the disk's room, and lays them out for a job."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from pathlib import Path
from typing import Callable, Collection, Iterator, Sequence, Tuple

from runners.agent.disk import (
    require_room,
    spare_bytes,
)
from runners.agent.errors import ObstructedError
from runners.lock import locked_folder
from runners.protocol.job import JobFile
from runners.terminal import say
from runners.uploads.client import UnavailableError
from runners.worker.runtimes.base import Progress

# Takes a file and an offset, and gives pieces with their offsets.
Download = Callable[[JobFile, int], Iterator[Tuple[int, bytes]]]
_CHUNK_BYTES = 2**20
_PARTIAL = ".partial"


def _size_bytes(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _is_sound(path: Path, file: JobFile, progress: Progress) -> bool:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as stream:
            while piece := stream.read(_CHUNK_BYTES):
                digest.update(piece)
                progress("checking files", stream.tell(), file.size_bytes)
    except OSError:
        return False
    return digest.hexdigest() == file.sha256


def _flush(path: Path) -> None:
    """Left to itself, the kernel would write the file out while the job is being timed."""
    with path.open("rb") as stream:
        os.fsync(stream.fileno())


class Cache:
    """A file is named by its hash, and its time of modification ranks it by last use.

    A job gets hard links and copies, so nothing that happens here can take a file from under it.
    """

    def __init__(self, folder: Path, cap_bytes: int, download: Download) -> None:
        self.folder, self._cap_bytes, self._download = folder, cap_bytes, download
        folder.mkdir(parents=True, exist_ok=True)

    def lay_out(
        self, files: Sequence[JobFile], linkable: Collection[str], target: Path, progress: Progress
    ) -> None:
        """Paths that are not `linkable` get files of their own: onnx refuses linked weights."""
        wanted = {file.sha256 for file in files}
        with locked_folder(self.folder):
            missing_bytes = sum(self._missing_bytes(file) for file in files)
            self._evict(missing_bytes, missing_bytes, wanted)
            require_room(self.folder, missing_bytes)
            for file in files:
                self._ensure(file, progress)
            for index, file in enumerate(files):
                progress("copying files", index, len(files))
                entry, path = self.folder / file.sha256, target / file.path
                path.parent.mkdir(parents=True, exist_ok=True)
                if file.path in linkable:
                    with contextlib.suppress(OSError):  # Some file systems have no links.
                        os.link(entry, path)
                        continue
                is_last_use = [other.sha256 for other in files[index:]].count(file.sha256) == 1
                self._copy(file, path, wanted, may_move=is_last_use)

    def room_bytes(self) -> int:
        """Returns how large a job's files may be. Cached files are either reused or evicted."""
        with locked_folder(self.folder):
            cached_bytes = sum(map(_size_bytes, self.folder.iterdir()))
        return max(0, spare_bytes(self.folder) + cached_bytes)

    def trim(self) -> None:
        """Back to the cap, which one job's files may pass, and to the disk's reserve."""
        with locked_folder(self.folder):
            self._evict(0, 0, ())

    def _copy(self, file: JobFile, path: Path, wanted: Collection[str], may_move: bool) -> None:
        entry = self.folder / file.sha256
        may_move = may_move and entry.stat().st_nlink == 1
        would_stay = file.size_bytes <= self._cap_bytes
        if would_stay or not may_move:
            self._evict(0, file.size_bytes, wanted)
        if may_move and not (would_stay and spare_bytes(self.folder) >= file.size_bytes):
            shutil.move(str(entry), path)
        else:
            shutil.copyfile(entry, path)
        _flush(path)

    def _missing_bytes(self, file: JobFile) -> int:
        entry = self.folder / file.sha256
        return max(0, file.size_bytes - sum(map(_size_bytes, (entry, entry.with_suffix(_PARTIAL)))))

    def _evict(self, growth_bytes: int, needed_bytes: int, wanted: Collection[str]) -> None:
        """Until the cache can grow by so much under its cap, and the disk has so much to spare."""
        entries = [(path, path.stat()) for path in self.folder.iterdir() if path.is_file()]
        total_bytes = sum(stat.st_size for _, stat in entries)
        # One with a second link is in a job's folder, so removing it would free nothing.
        unused = [(p, stat) for p, stat in entries if p.stem not in wanted and stat.st_nlink == 1]
        freeable_bytes = sum(stat.st_size for _, stat in unused)
        if needed_bytes > max(0, spare_bytes(self.folder) + freeable_bytes):
            return  # Emptying the cache would not be enough.
        for path, stat in sorted(unused, key=lambda entry: entry[1].st_mtime):
            fits = total_bytes + growth_bytes <= self._cap_bytes
            if fits and spare_bytes(self.folder) >= needed_bytes:
                return
            path.unlink()
            total_bytes -= stat.st_size

    def _mark_used(self, path: Path) -> None:
        # A count and not the time, since a board's clock can go back. FAT keeps even seconds.
        others = (other.stat().st_mtime for other in self.folder.iterdir() if other != path)
        rank = max(others, default=path.stat().st_mtime) + 2
        os.utime(path, (rank, rank))

    def _ensure(self, file: JobFile, progress: Progress) -> None:
        entry = self.folder / file.sha256
        if entry.exists() and not _is_sound(entry, file, progress):
            say(f"warning: The cached copy of {file.path} is damaged. Fetching it again.")
            entry.unlink()
        if not entry.exists():
            self._fetch(file, entry, progress)
        self._mark_used(entry)

    def _fetch(self, file: JobFile, entry: Path, progress: Progress) -> None:
        partial = entry.with_suffix(_PARTIAL)
        # Twice, since the damage may lie in what an earlier attempt left.
        for _ in range(2):
            partial.touch()
            try:
                self._complete(file, partial, progress)
            finally:
                self._mark_used(partial)
            if _is_sound(partial, file, progress):
                _flush(partial)
                partial.replace(entry)
                return
            partial.unlink()
        raise ObstructedError(f"{file.path} came from the site twice with the wrong hash.")

    def _complete(self, file: JobFile, partial: Path, progress: Progress) -> None:
        while (had_bytes := _size_bytes(partial)) < file.size_bytes:
            try:
                with partial.open("r+b") as stream:
                    for offset_bytes, piece in self._download(file, had_bytes):
                        stream.seek(offset_bytes)
                        stream.write(piece)
                        progress("downloading", stream.tell(), file.size_bytes)
            except UnavailableError:
                # A link that drops often, but carries something each time, needs no back-off.
                if _size_bytes(partial) <= had_bytes:
                    raise
