from benchmarks_site.results.importers.base import Draft, Source

TITLE = ""


def detect(source: Source) -> bool:
    return False


def read(source: Source) -> list[Draft]:
    raise NotImplementedError
