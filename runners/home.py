"""Where the runner keeps its spool and caches."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Iterator

from runners.lock import lock_if_free, locked_folder


def user_data_folder(variable: str, name: str) -> Path:
    """The folder that `variable` names, or else `name` in the user's data folder."""
    if os.environ.get(variable):
        return Path(os.environ[variable]).expanduser().absolute()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / name


def runner_home() -> Path:
    return user_data_folder("PARETOBOARD_RUNNER_HOME", "paretoboard-runner")


_PREFIX = "work-"


# As tempfile.mkdtemp names them.
_FOLDER_NAME = re.compile(_PREFIX + "[a-z0-9_]{8}")


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()


def _remove_leftovers(home: Path) -> None:
    """A run locks its folder, and the system drops that lock however the run ends."""
    any_alive = False
    for folder in home.glob(f"{_PREFIX}*"):
        # The home may be a folder that also holds the user's own files.
        if not _FOLDER_NAME.fullmatch(folder.name) or folder.is_symlink() or not folder.is_dir():
            continue
        try:
            descriptor = lock_if_free(folder)
        except FileNotFoundError:
            continue
        except PermissionError:
            descriptor = None  # It is another user's, who may be running.
        if descriptor is None:
            any_alive = True
        else:
            _remove(folder)
            os.close(descriptor)
    # Nothing says whose a partial file is. The agent's cache is left alone, since it resumes them.
    if not any_alive:
        for partial in list((home / "models").rglob("*.partial")):
            _remove(partial)


@contextlib.contextmanager
def work_folder(home: Path) -> Iterator[Path]:
    """Hold the machine's lock, since deleting large files would disturb another run's timing."""
    home.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        # Or another run could take the new folder for a leftover before it is locked.
        with locked_folder(home):
            _remove_leftovers(home)
            folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home))
            stack.enter_context(locked_folder(folder))
        stack.callback(_remove, folder)
        yield folder
