"""Holds outsiders' results until staff approve or reject them.

Describes contributions, both to the staff who review them and to their own senders.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec
from django.conf import settings
from django.db.models import QuerySet
from django.urls import reverse
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac

from benchmarks_site.catalog.lookup import find, find_all
from benchmarks_site.catalog.models import Hardware, Model
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.errors import RequestError
from benchmarks_site.fleet.models import Owner, Token
from benchmarks_site.fleet.roles import Role
from benchmarks_site.fleet.tokens import active_tokens
from benchmarks_site.results.documents import CheckedDocument, decode_document, pack, unpack
from benchmarks_site.results.evaluation import NewResult, evaluate_upload
from benchmarks_site.results.ingest import ConflictError, Receipt, ingest, stored_hashes
from benchmarks_site.results.models import Contribution, Result, Series
from benchmarks_site.results.rows import results_for_rows
from benchmarks_site.results.visibility import visible_results
from runners.protocol.result import ResultDocument

MAX_PENDING_PER_OWNER = 10_000


class BacklogError(RequestError):
    """The owner has as many results waiting as it may."""

    status_code = 429
    retry_after_s = 3600


class ReviewError(Exception):
    """The message says why a contribution can't be approved."""


@dataclass(frozen=True)
class HeldReceipt(Receipt):
    pending: bool
    rejected_because: str | None = None


def pending() -> QuerySet[Contribution]:
    return Contribution.objects.filter(state=Contribution.State.PENDING).order_by("pk")


def rejected() -> QuerySet[Contribution]:
    found = Contribution.objects.filter(state=Contribution.State.REJECTED)
    return found.order_by("-reviewed_at", "-pk")


def _public_hashes(ids: list[str]) -> dict[str, str]:
    if settings.PRIVATE_SITE:
        return {}
    results = visible_results(Role.CONTRIBUTOR).filter(uuid__in=ids)
    return {str(key): sha256 for key, sha256 in results.values_list("uuid", "content_sha256")}


def hold(documents: Sequence[CheckedDocument], owner: Owner) -> list[HeldReceipt]:
    """Holds all of them or none.

    The answer depends only on what is public and on what this owner sent before. A private
    model's name, or a private result's id, is held like any other, and can never be approved,
    unless the model already has this owner's results.
    """
    packs = [pack(decoded) for decoded in documents]
    ids = [decoded.document.id for decoded in documents]
    receipts, fresh = [], []
    with exclusive_transaction():
        public = _public_hashes(ids)
        earlier = owner.contributions.filter(uuid__in=ids).defer("document", "samples")
        held = {str(contribution.uuid): contribution for contribution in earlier}
        for key, (document, samples, sha256) in zip(ids, packs, strict=True):
            known_sha256 = held[key].content_sha256 if key in held else public.get(key)
            if known_sha256 is None:
                held[key] = Contribution(
                    owner=owner,
                    uuid=key,
                    content_sha256=sha256,
                    document=document,
                    samples=samples,
                    received_at=timezone.now(),
                )
                fresh.append(held[key])
            elif known_sha256 != sha256:
                raise ConflictError(key)
            is_pending = key in held and held[key].state == Contribution.State.PENDING
            reason = held[key].rejected_because if key in held else ""
            receipts.append(HeldReceipt(key, known_sha256 is None, is_pending, reason or None))
        if fresh and pending().filter(owner=owner).count() + len(fresh) > MAX_PENDING_PER_OWNER:
            raise BacklogError(
                f"At most {MAX_PENDING_PER_OWNER} of your results can wait for approval. "
                "Send these again once staff have reviewed the others."
            )
        Contribution.objects.bulk_create(fresh, batch_size=500)
    return receipts


def read(contribution: Contribution) -> CheckedDocument:
    return decode_document(unpack(contribution.document, contribution.samples))


def closed_model_ids(models: Iterable[Model], owner_id: int) -> set[int]:
    """Returns the ids of those models that are private, and have no result from this owner.

    A contributor's new name is private once approved, and its later results still belong there.
    """
    private = {model.pk for model in models if model.is_private}
    if not private:
        return private
    joined = Series.objects.filter(model__in=private, owner=owner_id)
    return private - set(joined.values_list("model", flat=True))


def obstacle(*, is_model_closed: bool, is_stored: bool) -> str | None:
    """Why a contribution can't be approved. This is for staff alone to read."""
    if is_model_closed:
        return "It names a private model, which a contributor can join only once it is published."
    return "Its id belongs to a result that is stored already." if is_stored else None


def approve(contribution_id: int, reviewer: str, *, public: bool = False) -> bool:
    """Returns False if it was no longer waiting. A new model name is private unless `public`."""
    with exclusive_transaction():
        contribution = pending().filter(pk=contribution_id).first()
        if contribution is None:
            return False
        decoded = read(contribution)
        model = find(Model, decoded.document.model.name.strip())
        is_stored = Result.objects.filter(uuid=contribution.uuid).exists()
        is_closed = bool(model and closed_model_ids([model], contribution.owner_id))
        if reason := obstacle(is_model_closed=is_closed, is_stored=is_stored):
            raise ReviewError(f"{contribution} was not approved. {reason}")
        owner_id, arrived_at = contribution.owner_id, contribution.received_at
        ingest([evaluate_upload(decoded, owner_id, public=public, arrived_at=arrived_at)])
        pending().filter(pk=contribution_id).update(
            state=Contribution.State.APPROVED,
            reviewer=reviewer,
            reviewed_at=timezone.now(),
            document=b"",
            samples=b"",
        )
    return True


def reject(contribution_ids: Sequence[int], reviewer: str, reason: str) -> int:
    """Returns how many were still waiting. The documents are kept."""
    with exclusive_transaction():
        chosen = pending().filter(pk__in=contribution_ids)
        return chosen.update(
            state=Contribution.State.REJECTED,
            reviewer=reviewer,
            reviewed_at=timezone.now(),
            rejected_because=reason or "No reason was given.",
        )


def undo_rejections(contribution_ids: Sequence[int]) -> int:
    """Puts them back among those that wait, and returns how many were still rejected."""
    with exclusive_transaction():
        chosen = rejected().filter(pk__in=contribution_ids)
        return chosen.update(
            state=Contribution.State.PENDING, reviewer="", reviewed_at=None, rejected_because=""
        )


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
