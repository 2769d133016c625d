"""Sends queued notices in groups, by e-mail or to the webhook, and retries those that fail."""

import html
import http.client
import logging
import os
import ssl
import textwrap
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import msgspec
from django.conf import settings
from django.core.mail import EmailMessage
from django.db.models import F, Q, QuerySet
from django.urls import reverse
from django.utils import timezone

from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.formatting import figure
from benchmarks_site.history.models import Delivery, Notice
from benchmarks_site.history.notices import ALARMING, NoticeRow, notices_for_rows, to_notice_row
from benchmarks_site.results.models import Result

WEBHOOK_TIMEOUT_S = 10
MAX_SPELT_OUT = 20
_LINE_CHARS = 400


class DeliveryError(Exception):
    """The message is shown to staff and logged, so it never holds the webhook's address."""


def _one_line(text: str, limit_chars: int = _LINE_CHARS) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit_chars else line[: limit_chars - 1] + "…"


def _lines(row: NoticeRow) -> list[str]:
    lines = [row.summary, f"{row.configuration}, by {row.owner}", row.reason or ""]
    if row.latency_ms and row.baseline_latency_ms:
        lines.append(
            f"Median latency: {figure(row.baseline_latency_ms)} ms on {row.baseline_date.date()}, "
            f"{figure(row.latency_ms)} ms on {row.date.date()}"
        )
    lines += [f"Warning: {warning}" for warning in row.warnings[:3]]
    return [_one_line(line) for line in lines if line]


def _links(row: NoticeRow) -> list[str]:
    links = [row.url, f"What changed: {row.compare_url}", f"Chart of medians: {row.chart_url}"]
    return links if settings.PUBLIC_URL else []


def _text(rows: Sequence[NoticeRow], escape: Callable[[str], str] = str) -> str:
    blocks = [[*map(escape, _lines(row)), *_links(row)] for row in rows[:MAX_SPELT_OUT]]
    if len(rows) > MAX_SPELT_OUT:
        page = settings.PUBLIC_URL + reverse("notice-list")
        blocks.append([f"And {len(rows) - MAX_SPELT_OUT} more, at {page}"])
    return "\n\n".join("\n".join(filter(None, block)) for block in blocks)


def send_email(rows: Sequence[NoticeRow]) -> None:
    if not settings.NOTIFY_EMAILS:
        raise DeliveryError("PARETOBOARD_NOTIFY_EMAILS is no longer set.")
    subject = f"{len(rows)} results got slower or broke"
    if len(rows) == 1:
        subject = f"{rows[0].summary} ({rows[0].model} on {rows[0].hardware})"
    subject = _one_line(f"[Paretoboard] {subject}", 200)
    try:
        EmailMessage(subject, _text(rows), to=settings.NOTIFY_EMAILS).send()
    except (OSError, ValueError) as error:
        cause = textwrap.shorten(repr(error), _LINE_CHARS)
        raise DeliveryError(f"The mail was not sent. Check EMAIL_URL. {cause}") from None


def _chat_text(text: str) -> str:
    """Slack reads <…> as a link or a mention. Its likes also read @all and […](…)."""
    return html.escape(text, quote=False).replace("@", "@\u200b").replace("](", "]\u200b(")


class _StayPut(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def _cause(error: object) -> str:
    """Not the error's own text, which may quote the address."""
    if isinstance(error, TimeoutError):
        return f"no answer in {WEBHOOK_TIMEOUT_S:g} s"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed with {error.reason}"
    if isinstance(error, ValueError | http.client.InvalidURL):
        return "PARETOBOARD_NOTIFY_WEBHOOK is not a valid address"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno) if error.errno > 0 else "its host name was not found"
    return type(error).__name__


def webhook_body(address: str, rows: Sequence[NoticeRow]) -> bytes:
    text = _text(rows, _chat_text)
    # Google Chat answers 400 to a message with any key that it doesn't know.
    if urlsplit(address).hostname == "chat.googleapis.com":
        return msgspec.json.encode({"text": text})
    return msgspec.json.encode({"text": text, "notices": rows})


def send_webhook(rows: Sequence[NoticeRow]) -> None:
    if not settings.NOTIFY_WEBHOOK.startswith(("https://", "http://")):
        raise DeliveryError("PARETOBOARD_NOTIFY_WEBHOOK must start with https:// or http://.")
    headers = {"Content-Type": "application/json", "User-Agent": "Paretoboard"}
    try:
        body = webhook_body(settings.NOTIFY_WEBHOOK, rows)
        request = urllib.request.Request(settings.NOTIFY_WEBHOOK, body, headers)
        urllib.request.build_opener(_StayPut).open(request, timeout=WEBHOOK_TIMEOUT_S).close()
    except urllib.error.HTTPError as error:
        error.close()
        hint = " Redirects are not followed." if 300 <= error.code < 400 else ""
        raise DeliveryError(f"The webhook answered {error.code}.{hint}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        raise DeliveryError(f"The webhook was not reached: {_cause(cause)}.") from None


SENDERS = {Delivery.Channel.EMAIL: send_email, Delivery.Channel.WEBHOOK: send_webhook}


def configured_channels() -> list[Delivery.Channel]:
    targets = {
        Delivery.Channel.EMAIL: settings.NOTIFY_EMAILS,
        Delivery.Channel.WEBHOOK: settings.NOTIFY_WEBHOOK,
    }
    return [channel for channel, target in targets.items() if target]


MAX_ATTEMPTS = 10
# An import of old results fills the page, and nobody's inbox.
MAX_AGE = timedelta(days=7)
# The least time between a channel's messages. Notices that come meanwhile go together.
PAUSE = timedelta(minutes=1)
# If its worker dies, a message is sent again after this long.
_CLAIM = timedelta(minutes=5)
_NOTICES_PER_MESSAGE = 200
log = logging.getLogger(__name__)


def queue_deliveries(notice: Notice) -> None:
    now = timezone.now()
    if notice.kind in ALARMING and now - notice.result.measured_at <= MAX_AGE:
        for channel in configured_channels():
            notice.deliveries.get_or_create(channel=channel, defaults={"due_at": now})


def _claim(channel: Delivery.Channel) -> list[Delivery]:
    now, deliveries = timezone.now(), Delivery.objects.filter(channel=channel)
    due, recent = deliveries.filter(due_at__lte=now), deliveries.filter(tried_at__gt=now - PAUSE)
    if not due.exists() or recent.exists():
        return []
    with exclusive_transaction():
        if recent.exists():
            return []
        due.filter(
            ~Q(notice__withdrawn_because="")
            | ~Q(notice__kind__in=ALARMING)
            | Q(notice__result__status=Result.Status.RETRACTED)
        ).delete()
        due.filter(attempts__gte=MAX_ATTEMPTS).update(
            due_at=None, error="The worker stopped while sending."
        )
        ids = list(due.order_by("due_at").values_list("pk", flat=True)[:_NOTICES_PER_MESSAGE])
        claimed = deliveries.filter(pk__in=ids)
        claimed.update(attempts=F("attempts") + 1, tried_at=now, due_at=now + _CLAIM)
        return list(claimed)


def deliver(channel: Delivery.Channel) -> None:
    """Sends what is due as one message. No lock is held while it is on its way."""
    claimed = _claim(channel)
    if not claimed:
        return
    notices = notices_for_rows().filter(pk__in=[delivery.notice_id for delivery in claimed])
    rows = Delivery.objects.filter(pk__in=[delivery.pk for delivery in claimed])
    try:
        SENDERS[channel](list(map(to_notice_row, notices)))
    except DeliveryError as error:
        log.warning("%s", error)
        for attempts in {delivery.attempts for delivery in claimed}:
            retry_at = timezone.now() + PAUSE * 2 ** (attempts - 1)
            due_at = retry_at if attempts < MAX_ATTEMPTS else None
            rows.filter(attempts=attempts).update(due_at=due_at, error=str(error))
    else:
        rows.update(due_at=None, sent_at=timezone.now(), error="")


def failed_deliveries() -> QuerySet[Delivery]:
    return Delivery.objects.exclude(error="").order_by("-tried_at")
