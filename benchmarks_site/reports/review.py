"""What staff need to know of a contribution to judge it."""

from dataclasses import dataclass

from benchmarks_site.catalog.lookup import find
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.results.contributions import obstacle, read
from benchmarks_site.results.judging import judge, upload_origin
from benchmarks_site.results.models import Contribution, Result
from benchmarks_site.results.packing import pack
from runners.protocol import ResultDocument


@dataclass(frozen=True)
class Preview:
    contribution: Contribution
    document: ResultDocument
    # Not stored: the figures and status that it would have.
    result: Result
    # None where approving it would add the name to the catalogue.
    model: Model | None
    hardware: Hardware | None
    obstacle: str | None


def preview(contribution: Contribution) -> Preview:
    decoded = read(contribution)
    document = decoded.document
    result = judge(document, pack(decoded).samples_ms)
    result.origin = upload_origin(document)
    return Preview(
        contribution,
        document,
        result,
        model=find(Model, document.model.name.strip()),
        hardware=find(Hardware, document.hardware.name.strip()),
        obstacle=obstacle(contribution, document.model.name),
    )
