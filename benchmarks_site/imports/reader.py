"""Reads files and folders, of any formats, into results that are ready to store."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from benchmarks_site.catalog.names import name_key
from benchmarks_site.core.json_checks import JsonLimits
from benchmarks_site.imports.answers import QUESTIONS, parse_answer, stated
from benchmarks_site.imports.drafts import Imported, complete
from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement
from benchmarks_site.imports.formats.merge import join_twins
from benchmarks_site.imports.formats.price_table import Prices
from benchmarks_site.imports.formats.registry import FORMATS, detect_format
from benchmarks_site.imports.tables.files import open_texts
from benchmarks_site.imports.tables.text import NotOursError, TableError

# A stage's name, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]
_MAX_PASSED_OVER_NAMED = 20
# Readers keep something of each line before they give a result. No real log that is within the
# limit of size has this many.
MAX_LINES = 4_000_000
JSON_LIMITS = JsonLimits(values=16_000_000, containers=4_000_000)


@dataclass(frozen=True)
class File:
    path: Path
    # With its folders, which say which files belong together.
    name: str
    # Found in a folder, so it need not hold anything to import.
    is_one_of_many: bool = False


@dataclass
class Reading:
    drafts: list[Draft] = field(default_factory=list)
    prices: list[Prices] = field(default_factory=list)
    # The format of each text that was read, by its name.
    formats: dict[str, str] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    # Of results and prices, so far.
    count: int = 0
    max_count: int | None = None


def files_at(paths: Iterable[Path]) -> Iterator[File]:
    """Folders are walked in order, without their hidden files."""

    def fail(error: OSError) -> None:
        raise TableError(f"{error.filename}: {error.strerror}")

    for path in paths:
        if not path.is_dir():
            yield File(path, str(path))
            continue
        for folder, folders, names in os.walk(path, onerror=fail):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            found = (Path(folder, name) for name in sorted(names) if not name.startswith("."))
            yield from (File(file, str(file), True) for file in found if file.is_file())


def _check_size(source: Source) -> None:
    text = source.text
    if source.is_json:
        if excess := JSON_LIMITS.excess_in(text):
            raise source.error(f"it holds {excess}")
    elif max(text.count("\n"), text.count("\r") - text.count("\r\r\n")) > MAX_LINES:
        raise source.error(f"it has more than the limit of {MAX_LINES:,} lines")


def _count(find: Draft | Supplement, source: Source, reading: Reading) -> None:
    reading.count += len(find.table.rows) if isinstance(find, Prices) else isinstance(find, Draft)
    if reading.max_count and reading.count > reading.max_count:
        raise source.error(
            f"one import may have {reading.max_count:,} results and prices. Import these in "
            "parts, or on the server with `paretoboard import_results`"
        )


def _read_file(
    file: File, wanted: str | None, reading: Reading, passed_over: list[str], progress: Progress
) -> Iterator[Draft | Supplement]:
    for text in open_texts(file.path, file.name, reading.notices, partial(progress, "Opening")):
        is_one_of_many = file.is_one_of_many or text.is_one_of_many
        source = Source(text.name, text.text, file.name, reading.notices, is_one_of_many)
        try:
            name = source.format = detect_format(source, wanted)
            _check_size(source)
            finds, line_count = [], text.text.count("\n") + 1
            for find in FORMATS[name].read(source):
                finds.append(find)
                _count(find, source, reading)
                if len(finds) % 1000 == 0:
                    progress("Reading rows", min(len(finds), line_count), line_count)
        except NotOursError as error:
            if not text.is_one_of_many:
                raise
            passed_over.append(str(error))
            continue
        finally:
            # Drafts keep their source, and a folder's texts need not all fit in memory.
            source.release()
        reading.formats[source.name] = name
        for find in finds:
            if isinstance(find, Draft):
                find.format, find.sources = name, [source]
            yield find


def read_files(
    files: Sequence[File],
    answers: Answers | None = None,
    wanted_format: str | None = None,
    progress: Progress = lambda stage, done, total: None,
    max_results: int | None = None,
) -> Reading:
    """Raises TableError if any file is broken, or if none holds anything."""
    reading, passed_over = Reading(max_count=max_results), list[str]()
    finds: list[Draft | Supplement] = []
    for done, file in enumerate(files):
        progress("Reading", done, len(files))
        try:
            finds += _read_file(file, wanted_format, reading, passed_over, progress)
        except NotOursError as error:
            if not file.is_one_of_many:
                raise
            passed_over.append(str(error))
    reading.drafts = join_twins([f for f in finds if isinstance(f, Draft)], list(FORMATS))
    reading.prices = [find for find in finds if isinstance(find, Prices)]
    supplements = [find for find in finds if isinstance(find, Supplement)]
    # In the table's order, so that a profile is a result before a power log looks for one.
    order = {name: rank for rank, name in enumerate(FORMATS)}
    for supplement in sorted(supplements, key=lambda s: order[reading.formats[s.source.name]]):
        try:
            supplement.apply(reading.drafts, answers or {})
        except NotOursError as error:
            if not supplement.source.is_one_of_many:
                raise
            passed_over.append(str(error))
    if (more := len(passed_over) - _MAX_PASSED_OVER_NAMED) > 0:
        passed_over[_MAX_PASSED_OVER_NAMED:] = [f"{more} more files"]
    if not reading.drafts and not reading.prices:
        why = "; ".join(text.rstrip(".") for text in (passed_over + reading.notices)[:5])
        raise TableError(f"There is nothing to import: {why or 'no file was found'}")
    reading.notices += [f"Passed over {text}" for text in passed_over]
    return reading


def _overruled(draft: Draft, answers: Answers) -> Iterator[str]:
    for name, text in answers.items():
        said = QUESTIONS[name].path and stated(draft, name)
        if said and name_key(str(said)) != name_key(str(parse_answer(name, text))):
            yield name


def complete_all(
    reading: Reading,
    answers: Answers | None = None,
    by_text: Mapping[str, Answers] | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> list[Imported]:
    """`by_text` has answers for single texts, by name, which win over those for all.

    The drafts are used up, so that a large table is not in memory twice.
    """
    items, overruled = [], Counter[tuple[str, str]]()
    drafts, reading.drafts = reading.drafts[::-1], []
    for done in range(total := len(drafts)):
        if done % 1000 == 0:
            progress("Checking", done, total)
        draft = drafts.pop()
        name = draft.sources[0].name
        given = {**(answers or {}), **(by_text or {}).get(name, {})}
        items.append(complete(draft, given))
        overruled.update((name, question) for question in _overruled(draft, given))
    reading.notices += [
        f"{name}: the file states another {question} for {count} of its results, and that stands"
        for (name, question), count in overruled.items()
    ]
    return items
