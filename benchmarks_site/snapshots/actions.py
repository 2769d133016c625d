"""Makes a snapshot for whoever may have one, and withdraws one."""

import hashlib
import math
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

import msgspec
from django import forms
from django.db import transaction
from django.db.models import Q, Sum
from django.db.models.functions import Length
from django.http import QueryDict
from django.utils import timezone

from benchmarks_site.catalog.models import Hardware
from benchmarks_site.charts.chart import Chart, build_chart
from benchmarks_site.charts.exports.downloads import why_empty
from benchmarks_site.charts.query import ChartForm
from benchmarks_site.core.celery_app import send
from benchmarks_site.core.database import exclusive_transaction, one_moment
from benchmarks_site.core.query_fields import describe_errors
from benchmarks_site.fleet import rate_limits
from benchmarks_site.fleet.roles import Role
from benchmarks_site.results.models import Payload
from benchmarks_site.snapshots import tasks
from benchmarks_site.snapshots.capture import Look, difference_from, freeze
from benchmarks_site.snapshots.content import Frozen, pack
from benchmarks_site.snapshots.models import MAX_TITLE_CHARS, Snapshot
from benchmarks_site.snapshots.visibility import hardware_with_private_data
from runners.protocol.result import MAX_TEXT_CHARS, check_name

PER_ADDRESS_PER_DAY = 20
ALL_VISITORS_PER_DAY = 200
VISITOR_MAX_POINTS = 1000
VISITOR_MAX_BYTES = 16 * 2**20


class SnapshotError(Exception):
    """The message names the cause. Nothing was stored."""


class ChartChangedError(Exception):
    """The chart is no longer the one that its reader was shown. Nothing was stored."""


class TooManyError(Exception):
    def __init__(self, until: datetime) -> None:
        self.wait_s = max(1, math.ceil((until - timezone.now()).total_seconds()))
        super().__init__(
            "Too many snapshots were made without an account. "
            f"Sign in, or try again in {math.ceil(self.wait_s / 3600)} h."
        )


@dataclass(frozen=True)
class Maker:
    role: Role
    # An account's or a token owner's. A visitor has only an address.
    name: str = ""
    address: str = ""


class TitleForm(forms.Form):
    title = forms.CharField(
        max_length=MAX_TITLE_CHARS, help_text="It goes in the citation, and can’t be changed later."
    )

    def clean_title(self) -> str:
        title: str = self.cleaned_data["title"]
        try:
            check_name("It", title, MAX_TITLE_CHARS)
        except ValueError as error:
            raise forms.ValidationError(f"{error}.") from None
        return title


class WithdrawalForm(forms.Form):
    reason = forms.CharField(
        max_length=MAX_TEXT_CHARS,
        help_text="Shown to everyone who follows the snapshot’s address.",
        widget=forms.Textarea({"rows": 2}),
    )


def _check_visitors_size(chart: Chart) -> None:
    advice = "Filter the chart, or sign in."
    if (count := len(chart.points) + len(chart.excluded)) > VISITOR_MAX_POINTS:
        raise SnapshotError(
            f"The chart has {count:,} points and results left out, and a visitor's snapshot may "
            f"have {VISITOR_MAX_POINTS:,}. {advice}"
        )
    payloads = Payload.objects.filter(result__uuid__in={point.id for point in chart.points})
    size_bytes = payloads.aggregate(size=Sum(Length("samples") + Length("document")))["size"]
    if size_bytes > VISITOR_MAX_BYTES:
        raise SnapshotError(
            f"The chart's raw data is {size_bytes / 2**20:.1f} MiB, and a visitor's snapshot may "
            f"have {VISITOR_MAX_BYTES / 2**20:g}. {advice}"
        )


def chart_to_cite(parameters: QueryDict, maker: Maker) -> Chart:
    role = maker.role
    form = ChartForm(parameters, role=role)
    if form.is_valid() and role.sees_private and not form.cleaned_data["model"].is_private:
        # Anyone may read the query, so it must not name a private model's variant or runtime.
        form = ChartForm(parameters, role=Role.VISITOR)
    if not form.is_valid():
        raise SnapshotError(describe_errors(form.errors))
    chart = build_chart(form.query())
    if not chart.points:
        raise SnapshotError(why_empty(chart))
    if role == Role.VISITOR:
        _check_visitors_size(chart)
    return chart


def _spend_visitors_allowance(address: str) -> None:
    allowed = {
        f"snapshots from {address}": PER_ADDRESS_PER_DAY,
        "snapshots from visitors": ALL_VISITORS_PER_DAY,
    }
    if until := rate_limits.spend(allowed, timedelta(days=1)):
        raise TooManyError(until)


def _fingerprint(snapshot: Snapshot, frozen: Frozen, look: Look) -> str:
    """Of what was frozen, and not of how or when it was written out."""
    about = [snapshot.title, snapshot.is_a_visitors, snapshot.model_id, frozen.query, look]
    content = [frozen.points, frozen.left_out, frozen.hidden_count, frozen.table]
    return hashlib.sha256(msgspec.json.encode([about, content], order="sorted")).hexdigest()


def make_snapshot(
    title: str, parameters: QueryDict, look: Look, maker: Maker, site_url: str, seen: str = ""
) -> tuple[Snapshot, bool]:
    """Also says whether it is new: the same title and content give the snapshot that exists.

    `seen` is the fingerprint of the chart that was shown, if one was. See ChartChangedError.
    """
    snapshot = Snapshot(title=title, made_by=maker.name, created_at=timezone.now())
    with one_moment():
        chart = chart_to_cite(parameters, maker)
        if seen and difference_from(seen, chart):
            raise ChartChangedError
        frozen = freeze(chart, look, site_url + snapshot.get_absolute_url())
        slugs = [hardware.slug for hardware in hardware_with_private_data(chart.query.model)]
    snapshot.model, snapshot.document = chart.query.model, pack(frozen)
    snapshot.fingerprint = _fingerprint(snapshot, frozen, look)
    with exclusive_transaction():
        if same := Snapshot.objects.filter(fingerprint=snapshot.fingerprint).first():
            if same.withdrawn_at:
                raise SnapshotError("title: This chart's snapshot of that title was withdrawn.")
            return same, False
        if snapshot.is_a_visitors:
            _spend_visitors_allowance(maker.address)
        snapshot.save()
        # Some of the hardware may have been merged since the chart was read.
        current = Hardware.objects.filter(Q(slug__in=slugs) | Q(merged__slug__in=slugs))
        snapshot.private_hardware.set(current)
        transaction.on_commit(partial(send, tasks.build_bundle, snapshot.pk))
    return snapshot, True


def withdraw(snapshot: Snapshot, reason: str) -> None:
    """Its bytes are kept, but no longer served. A second withdrawal keeps the first reason."""
    standing = Snapshot.objects.filter(pk=snapshot.pk, withdrawn_at=None)
    standing.update(withdrawn_at=timezone.now(), withdrawn_reason=reason)
    snapshot.refresh_from_db()
