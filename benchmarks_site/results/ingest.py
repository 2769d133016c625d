"""The one way that results get into the database, and the one way that they change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from django.utils import timezone

from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.fleet.models import Owner
from benchmarks_site.results.documents import Decoded
from benchmarks_site.results.judging import judge
from benchmarks_site.results.models import Payload, Result
from benchmarks_site.results.packing import pack
from benchmarks_site.results.rows import results_for_rows
from benchmarks_site.results.series import SeriesFinder, point_at_newest
from runners.protocol import parse_time


class ConflictError(Exception):
    def __init__(self, result_id: str) -> None:
        super().__init__(f"id {result_id} already belongs to a result with other content")
        self.result_id = result_id


@dataclass(frozen=True)
class Submission:
    decoded: Decoded
    owner: Owner
    origin: Result.Origin
    shipped: bool = False
    # When the job that it answers was handed out, by the site's clock.
    not_before: datetime | None = None
    # When it first reached the site, if it has been waiting since.
    arrived_at: datetime | None = None


@dataclass(frozen=True)
class Receipt:
    id: str
    created: bool


def find_results(ids: Iterable[str]) -> dict[str, Result]:
    found = results_for_rows().in_bulk([UUID(result_id) for result_id in ids], field_name="uuid")
    return {str(key): result for key, result in found.items()}


def _prepare(submission: Submission) -> tuple[Result, Payload]:
    document, packed = submission.decoded.document, pack(submission.decoded)
    result = judge(document, packed.samples_ms)
    result.content_sha256 = packed.sha256
    result.origin, result.shipped = submission.origin, submission.shipped
    result.received_at = timezone.now()
    result.measured_at = submission.arrived_at or result.received_at
    if document.measured_at:
        # A device whose clock runs ahead must not stay "latest" for years.
        result.measured_at = min(parse_time(document.measured_at), result.measured_at)
    if submission.not_before and result.measured_at < submission.not_before:
        # A board with no battery wakes up in the past, and would never be "latest".
        result.measured_at = submission.not_before
    payload = Payload(result=result, document=packed.document, samples=packed.samples_ms.tobytes())
    return result, payload


def ingest(submissions: Sequence[Submission]) -> list[Receipt]:
    """Stores all of them or none. A result that is stored already is not stored again."""
    # The arithmetic is done before other writers are made to wait.
    prepared = [_prepare(submission) for submission in submissions]
    receipts, results, payloads = [], [], []
    with exclusive_transaction():
        known = find_results(submission.decoded.document.id for submission in submissions)
        finder = SeriesFinder()
        for submission, (result, payload) in zip(submissions, prepared, strict=True):
            document = submission.decoded.document
            stored = known.setdefault(document.id, result)
            if stored.content_sha256 != result.content_sha256:
                raise ConflictError(document.id)
            receipts.append(Receipt(document.id, created=stored is result))
            if stored is result:
                finder.place(result, document, submission.owner)
                # An export that is imported again brings the server's own labels with it.
                result.notes = list(dict.fromkeys(result.notes))
                result.warnings = list(dict.fromkeys(result.warnings))
                results.append(result)
                payloads.append(payload)
        Result.objects.bulk_create(results, batch_size=500)
        Payload.objects.bulk_create(payloads, batch_size=500)
        point_at_newest(result.series_id for result in results)
    return receipts


def retract(result: Result, reason: str) -> None:
    """Takes a result off the charts. It stays readable, with the reason."""
    with exclusive_transaction():
        result.status, result.reason = Result.Status.RETRACTED, reason
        result.retracted_at = timezone.now()
        result.save(update_fields=["status", "reason", "retracted_at"])
        point_at_newest([result.series_id])
