"""Finds the runner's home folder, and gives each run a temporary work folder inside it.

The home also holds the spool and the caches.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Iterator

from runners.lock import lock_if_free, locked_folder

_WORK_PREFIX = "work-"
# This matches the names that tempfile.mkdtemp makes.
_WORK_FOLDER_NAME = re.compile(_WORK_PREFIX + "[a-z0-9_]{8}")


def user_data_folder(variable: str, name: str) -> Path:
    """Returns the folder in an environment variable, or else `name` in the user's data folder."""
    if os.environ.get(variable):
        return Path(os.environ[variable]).expanduser().absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / name


def runner_home() -> Path:
    return user_data_folder("PARETOBOARD_RUNNER_HOME", "paretoboard-runner")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()


def _remove_leftovers(home: Path) -> None:
    """Removes the work folders and partial files of runs that were killed.

    A live run holds a lock on its folder, and the system releases it however the run ends.
    """
    any_run_is_alive = False
    for folder in home.glob(f"{_WORK_PREFIX}*"):
        # The home may be a folder that also holds the user's own files.
        if (
            not _WORK_FOLDER_NAME.fullmatch(folder.name)
            or folder.is_symlink()
            or not folder.is_dir()
        ):
            continue
        try:
            descriptor = lock_if_free(folder)
        except FileNotFoundError:
            continue
        except PermissionError:
            descriptor = None  # It belongs to another user, whose run may be alive.
        if descriptor is None:
            any_run_is_alive = True
        else:
            _remove(folder)
            os.close(descriptor)
    # A partial file does not record which run is writing it. Those in the agent's cache are left
    # alone, because the agent resumes their downloads.
    if not any_run_is_alive:
        for partial in list((home / "models").rglob("*.partial")):
            _remove(partial)


@contextlib.contextmanager
def work_folder(home: Path) -> Iterator[Path]:
    """Yields a new folder, and removes it afterwards. Also cleans up after killed runs.

    The caller must hold the timing lock, because deleting large files would disturb another run.
    """
    home.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        # Without the home's lock, another run could remove the new folder before it is locked.
        with locked_folder(home):
            _remove_leftovers(home)
            folder = Path(tempfile.mkdtemp(prefix=_WORK_PREFIX, dir=home))
            stack.enter_context(locked_folder(folder))
        stack.callback(_remove, folder)
        yield folder
