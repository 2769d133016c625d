"""Describes contributions, both to the staff who review them and to their own senders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec
from django.conf import settings
from django.db.models import QuerySet
from django.urls import reverse
from django.utils.crypto import constant_time_compare, salted_hmac

from benchmarks_site.catalog.lookup import find_all
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.fleet.models import Token
from benchmarks_site.fleet.tokens import active_tokens
from benchmarks_site.results.contributions import closed_model_ids, obstacle, read
from benchmarks_site.results.evaluation import NewResult, evaluate_upload
from benchmarks_site.results.ingest import stored_hashes
from benchmarks_site.results.models import Contribution, Result
from benchmarks_site.results.rows import results_for_rows
from runners.protocol.result import ResultDocument


@dataclass(frozen=True)
class Preview:
    contribution: Contribution
    document: ResultDocument
    # Not stored: the figures and status that it would have.
    result: NewResult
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
        result = evaluate_upload(decoded, contribution.owner_id)
        model, its_hardware = models.get(document.model.name), hardware.get(document.hardware.name)
        is_closed = model is not None and model.pk in closed[contribution.owner_id]
        reason = obstacle(is_model_closed=is_closed, is_stored=str(contribution.uuid) in stored)
        found.append(Preview(contribution, document, result, model, its_hardware, reason))
    return found


class ContributionRow(msgspec.Struct, kw_only=True):
    """A result that the caller sent for review. `path` is a page that shows it without signing in.

    `state` is pending, approved or rejected. Until it is approved, the names are as they were
    sent, and `private` is null.
    """

    id: str
    state: str
    rejected_because: str | None
    received_at: datetime
    reviewed_at: datetime | None
    private: bool | None
    path: str
    model: str
    hardware: str
    runtime: str
    precision: str
    batch: int
    status: str
    latency_mean_ms: float | None
    latency_p50_ms: float | None
    throughput_per_s: float | None


def _key_of(token: Token) -> str:
    signature = salted_hmac("benchmarks_site.contributions", token.pk, algorithm="sha256")
    return f"{token.prefix}-{signature.hexdigest()[:32]}"


def review_path(token: Token) -> str:
    """Returns the page of this token's contributions. It can't upload, and ends with the token."""
    return reverse("contributions", args=[_key_of(token)])


def token_for_key(key: str) -> Token | None:
    token = active_tokens().filter(prefix=key.partition("-")[0]).first()
    return token if token and constant_time_compare(key, _key_of(token)) else None


def own_contributions(token: Token) -> QuerySet[Contribution]:
    return token.owner.contributions.defer("document", "samples").order_by("-pk")


def _figures(result: Result | NewResult) -> dict[str, Any]:
    names = ("status", "latency_mean_ms", "latency_p50_ms", "throughput_per_s")
    return {name: getattr(result, name) for name in names}


def _as_sent(ids: list[int]) -> Iterator[tuple[UUID, dict[str, Any]]]:
    """Looks no name up, so that a result that is not approved can't tell of other models."""
    held = Contribution.objects.filter(pk__in=ids).exclude(state=Contribution.State.APPROVED)
    # A few at a time, because one document can take tens of megabytes.
    for contribution in held.iterator(chunk_size=10):
        decoded = read(contribution)
        sent = decoded.document
        fields = _figures(evaluate_upload(decoded, contribution.owner_id))
        fields |= {"model": sent.model.name, "hardware": sent.hardware.name, "private": None}
        fields |= {"runtime": sent.runtime.name, "precision": sent.precision, "batch": sent.batch}
        yield contribution.uuid, fields


def _as_stored(ids: list[int]) -> Iterator[tuple[UUID, dict[str, Any]]]:
    approved = Contribution.objects.filter(pk__in=ids, state=Contribution.State.APPROVED)
    for result in results_for_rows().filter(uuid__in=approved.values("uuid")):
        series, fields = result.series, _figures(result)
        fields |= {"model": series.model.name, "hardware": series.hardware.name}
        fields |= {"runtime": series.runtime, "precision": series.precision, "batch": series.batch}
        yield result.uuid, fields | {"private": series.model.is_private or settings.PRIVATE_SITE}


def contribution_rows(contributions: Sequence[Contribution], token: Token) -> list[ContributionRow]:
    """Describes some of `own_contributions`."""
    ids, own_page = [held.pk for held in contributions], review_path(token)
    # In this order, so that one that is approved meanwhile is still found.
    about = dict(_as_sent(ids)) | dict(_as_stored(ids))
    return [
        ContributionRow(
            id=str(held.uuid),
            state=held.state,
            rejected_because=held.rejected_because or None,
            received_at=held.received_at,
            reviewed_at=held.reviewed_at,
            path=reverse("result", args=[held.uuid])
            if about[held.uuid]["private"] is False
            else own_page,
            **about[held.uuid],
        )
        for held in contributions
    ]
