"""What staff need to know of a contribution to judge it."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks_site.catalog.lookup import find_all
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.results.contributions import closed_model_ids, obstacle, read
from benchmarks_site.results.ingest import stored_hashes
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


def previews(contributions: Sequence[Contribution]) -> list[Preview]:
    sent = list(map(read, contributions))
    models = find_all(Model, (decoded.document.model.name for decoded in sent))
    hardware = find_all(Hardware, (decoded.document.hardware.name for decoded in sent))
    stored = stored_hashes(str(contribution.uuid) for contribution in contributions)
    closed = {
        owner_id: closed_model_ids(models.values(), owner_id)
        for owner_id in {contribution.owner_id for contribution in contributions}
    }
    found = []
    for contribution, decoded in zip(contributions, sent, strict=True):
        document = decoded.document
        result = judge(document, pack(decoded).samples_ms)
        result.origin = upload_origin(document)
        model, its_hardware = models.get(document.model.name), hardware.get(document.hardware.name)
        is_closed = model is not None and model.pk in closed[contribution.owner_id]
        reason = obstacle(is_model_closed=is_closed, is_stored=str(contribution.uuid) in stored)
        found.append(Preview(contribution, document, result, model, its_hardware, reason))
    return found
