"""The queue of notices to send, with its retries."""

import logging
from datetime import timedelta

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.history.channels import SENDERS, DeliveryError, configured_channels
from benchmarks_site.history.models import Delivery, Notice
from benchmarks_site.history.notices import ALARMING, notices_for_rows, to_notice_row
from benchmarks_site.results.models import Result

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
