"""Keeps real copies of models whose weights are behind symbolic links, as the hub's are.

onnx refuses to read such weights, so the model could not be converted or given to TVM. As in the
agent's cache, the least recently used copies go first.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import shutil
from pathlib import Path

from runners.errors import RunnerError
from runners.formats.onnx.files import copy_weight_files
from runners.lock import lock_if_free, locked_folder
from runners.protocol.result import SHA256_HEX

# The same as the default of the agent's cache. Copies that are in use may exceed it.
CAP_BYTES = 10 * 2**30


@functools.lru_cache(maxsize=None)
def _keep_until_exit(folder: Path) -> None:
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)


def _size_bytes(folder: Path) -> int:
    size_bytes = 0
    for path in folder.rglob("*"):
        # Another run may be renaming a file that it has just copied.
        with contextlib.suppress(FileNotFoundError):
            size_bytes += path.stat().st_size if path.is_file() else 0
    return size_bytes


def _make_room(cache_dir: Path, needed_bytes: int) -> None:
    copies = [path for path in cache_dir.iterdir() if SHA256_HEX.fullmatch(path.name)]
    sizes_bytes = {folder: _size_bytes(folder) for folder in copies}
    for folder in sorted(copies, key=lambda folder: folder.stat().st_mtime):
        fits = sum(sizes_bytes.values()) + needed_bytes <= CAP_BYTES
        if fits and shutil.disk_usage(cache_dir).free >= needed_bytes:
            return
        descriptor = lock_if_free(folder)
        if descriptor is not None:
            shutil.rmtree(folder, ignore_errors=True)
            os.close(descriptor)
            del sizes_bytes[folder]


def without_links(path: Path, locations: tuple[str, ...], copy_folder: Path) -> Path:
    """Returns the model's path, or that of a copy if its weights are behind symbolic links."""
    if not any((path.parent / location).is_symlink() for location in locations):
        return path
    names = (*locations, path.name)
    try:
        copy_folder.parent.mkdir(parents=True, exist_ok=True)
        with locked_folder(copy_folder.parent):
            copy_folder.mkdir(exist_ok=True)
            _keep_until_exit(copy_folder)
            os.utime(copy_folder)
            missing = [path.parent / name for name in names if not (copy_folder / name).exists()]
            _make_room(copy_folder.parent, sum(file.stat().st_size for file in missing))
        copy_weight_files(names, path.parent, copy_folder)
    except OSError as error:
        raise RunnerError(
            f"Cannot copy the model's weights to {copy_folder}: {error.strerror}."
        ) from error
    return copy_folder / path.name
