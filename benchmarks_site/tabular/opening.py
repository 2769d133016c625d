"""From a file to the texts in it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks_site.tabular.decoding import read_text


@dataclass(frozen=True)
class Text:
    name: str
    text: str
    # A member of a zip, or one sheet among several: it need not hold anything to import.
    is_one_of_many: bool = False


def open_texts(path: Path, name: str, notices: list[str]) -> Iterator[Text]:
    """`name` is what messages call the file."""
    yield Text(name, read_text(path, notices))
