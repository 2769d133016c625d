"""Streams a workbook's XML. No tree is built, so memory does not grow with a part's size."""

from collections.abc import Callable
from xml.parsers import expat

from benchmarks_site.tabular.archive import Archive

_MAX_DEPTH = 64
_MAX_TAG_BYTES = 2**20


class Part:
    """A subclass takes what it needs from each element. It may raise ValueError or LookupError."""

    def __init__(self) -> None:
        # The elements that are open, without their prefixes.
        self.parents = [""]
        # The text since this was last cleared.
        self.pieces: list[str] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        pass

    def end(self, tag: str) -> None:
        pass

    def read(
        self, archive: Archive, path: str, progress: Callable[[int, int], None] | None = None
    ) -> None:
        member = archive.find(path)
        if member is None:
            raise archive.damaged(f"it lacks {path!r}")
        parser, fed_bytes = self._parser(), 0
        try:
            for chunk in archive.chunks(member):
                parser.Parse(chunk)
                fed_bytes += len(chunk)
                # expat scans an unfinished tag again with every chunk.
                if fed_bytes - parser.CurrentByteIndex > _MAX_TAG_BYTES:
                    raise ValueError("a tag never ends")
                if progress and fed_bytes < member.file_size:
                    progress(fed_bytes, member.file_size)
            parser.Parse(b"", True)
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise archive.damaged(f"{path!r}: {error}") from None

    def _parser(self) -> expat.XMLParserType:
        parents, start, end = self.parents, self.start, self.end

        def opened(tag: str, attributes: dict[str, str]) -> None:
            if ":" in tag:
                tag = tag.partition(":")[2]
            start(tag, attributes)
            parents.append(tag)
            if len(parents) > _MAX_DEPTH:
                raise ValueError("it is nested too deeply")

        def refuse_entities(*declaration: object) -> None:
            raise ValueError("it declares a document type")

        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = opened
        parser.EndElementHandler = lambda tag: end(parents.pop())
        parser.CharacterDataHandler = self.pieces.append
        parser.StartDoctypeDeclHandler = refuse_entities
        return parser
