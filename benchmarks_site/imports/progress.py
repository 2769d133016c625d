"""How far an import has got. In a file, since SQLite takes no other write while it is stored."""

import time
from contextlib import suppress
from pathlib import Path

import msgspec

from benchmarks_site.results.importers.gathering import Progress

_NAME = "progress.json"
_EVERY_S = 0.2


class ImportProgress(msgspec.Struct):
    """Each stage counts from zero, in its own unit."""

    stage: str = "Waiting"
    done: int = 0
    total: int = 0


def progress_writer(folder: Path) -> Progress:
    last_stage, last_s = "", 0.0

    def write(stage: str, done: int, total: int) -> None:
        nonlocal last_stage, last_s
        if stage == last_stage and done < total and time.monotonic() < last_s + _EVERY_S:
            return
        last_stage, last_s = stage, time.monotonic()
        draft = folder / f"{_NAME}.partial"
        with suppress(OSError):
            draft.write_bytes(msgspec.json.encode(ImportProgress(stage, done, total)))
            draft.replace(folder / _NAME)

    return write


def read_progress(folder: Path) -> ImportProgress:
    try:
        return msgspec.json.decode((folder / _NAME).read_bytes(), type=ImportProgress)
    except (OSError, ValueError):
        return ImportProgress()


def forget_progress(folder: Path) -> None:
    (folder / _NAME).unlink(missing_ok=True)
