"""What an import found and did, or would do.

How far an import has got. In a file, since SQLite takes no other write while it is stored.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from benchmarks_site.imports.reader import Progress
from benchmarks_site.results.rows import ResultRow

MAX_LISTED = 100


class ReadFile(msgspec.Struct):
    """A file, a member of a zip, or a sheet."""

    name: str
    format: str
    title: str
    # How many results rest on it.
    result_count: int = 0
    # The answers that its results could take, and of these, the ones that they can't do without.
    unstated: list[str] = []
    needs: list[str] = []
    # What is taken where there is no answer, if that is the same for all of its results.
    hints: dict[str, str] = {}
    # Why an answer is needed, where the file seems to give it.
    why_asked: dict[str, str] = {}


class Counts(msgspec.Struct):
    added: int = 0
    stored_already: int = 0


class ListedResult(ResultRow, kw_only=True):
    """A result, and where it is on the chart."""

    created: bool
    layer_count: int
    # From the site's root. Null where it is on no chart.
    chart_url: str | None
    # Why it is not on the chart of cost against latency.
    off_chart: str | None


def what_was_stored(*, is_partly_stored: bool) -> str:
    """Returns the sentence that follows the cause of a failed import."""
    if is_partly_stored:
        return "Some of the results were stored. Import the same files again to add the rest."
    return "Nothing was stored."


class Problem(msgspec.Struct):
    detail: str
    # What has to change: the files, the answers, who sends them, or the site itself.
    cause: Literal["files", "answers", "sender", "site"] = "files"
    # The answers that are needed, by name.
    missing: list[str] = []
    # Only a large import, which is stored in steps, can fail after it has stored something.
    is_partly_stored: bool = False


class Report(msgspec.Struct):
    """In a dry run, what an import would do. With a problem, it was not stored whole."""

    problem: Problem | None = None
    files: list[ReadFile] = []
    notices: list[str] = []
    result_counts: Counts = msgspec.field(default_factory=Counts)
    price_counts: Counts = msgspec.field(default_factory=Counts)
    # The first 100.
    results: list[ListedResult] = []
    new_models: list[str] = []
    # The models, new or known, whose results only the lab can see.
    private_models: list[str] = []
    new_hardware: list[str] = []
    unpriced_hardware: list[str] = []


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
