"""What the files that were read say, and what they leave to be asked."""

from collections import defaultdict
from collections.abc import Iterable

from benchmarks_site.catalog.lookup import find_all
from benchmarks_site.catalog.models import Hardware, Model, Price
from benchmarks_site.catalog.names import name_key
from benchmarks_site.catalog.shipped import is_shipped_model
from benchmarks_site.imports.answers import QUESTIONS, unstated
from benchmarks_site.imports.formats.registry import FORMATS
from benchmarks_site.imports.reader import Reading
from benchmarks_site.imports.report import Problem, ReadFile
from benchmarks_site.imports.request import Asked

_MAX_NAMED = 3


def survey(reading: Reading) -> list[ReadFile]:
    files = {
        name: ReadFile(name, kind, FORMATS[kind].TITLE) for name, kind in reading.formats.items()
    }
    hints = defaultdict[tuple[str, str], set[str | None]](set)
    for draft in reading.drafts:
        for name in {source.name for source in draft.sources}:
            files[name].result_count += 1
        files[draft.sources[0].name].why_asked.update(draft.why_asked or {})
        for question in unstated(draft):
            hints[draft.sources[0].name, question].add(draft.hints.get(question))
    for (name, question), found in hints.items():
        files[name].unstated.append(question)
        if None in found and QUESTIONS[question].is_required:
            files[name].needs.append(question)
        if len(found) == 1 and (hint := found.pop()):
            files[name].hints[question] = hint
    return list(files.values())


def lacks(file: ReadFile, asked: Asked) -> list[str]:
    given = asked.answers | asked.by_file.get(file.name, {})
    return [question for question in file.needs if question not in given]


def unanswered(files: list[ReadFile], asked: Asked) -> Problem | None:
    names = [file.name for file in files if lacks(file, asked)]
    if not names:
        return None
    missing = [q for q in QUESTIONS if any(q in lacks(file, asked) for file in files)]
    more = f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
    lack = "the file does not name" if len(names) == 1 else "these files do not all name"
    detail = f"{', '.join(names[:_MAX_NAMED])}{more}: {lack} the {' or the '.join(missing)}"
    whys = (file.why_asked.get(question) for file in files for question in lacks(file, asked))
    why = next(filter(None, whys), "")
    return Problem(f"{detail}. {why}".rstrip(". "), "answers", missing)


def known_names(kind: type[Hardware] | type[Model]) -> dict[str, str]:
    """Each entry's name, by the key of any spelling. One query, as a table may hold many names."""
    spellings = kind.objects.values_list("aliases__key", "name")
    return {key or name_key(name): name for key, name in spellings}


def new_names(names: Iterable[str], known: dict[str, str]) -> list[str]:
    fresh: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if (key := name_key(name)) not in known:
            fresh.setdefault(key, name.strip())
    return list(fresh.values())


def private_names(names: Iterable[str], *, public: bool) -> list[str]:
    """Returns the models among these that are private, or that importing them makes private."""
    names = dict.fromkeys(names)
    known = find_all(Model, names)
    new = new_names((name for name in names if name not in known), {})
    hidden = [] if public else [name for name in new if not is_shipped_model(name)]
    return sorted({*hidden, *(model.name for model in known.values() if model.is_private)})


def without_price(hardware_names: Iterable[str]) -> list[str]:
    """By their names in the catalogue, where they have one."""
    known = known_names(Hardware)
    in_force = Price.objects.filter(withdrawn_reason="")
    priced = set(in_force.values_list("hardware__name", flat=True))
    names = {known.get(name_key(name), name) for name in set(hardware_names)}
    return sorted(names - priced)
