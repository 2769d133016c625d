"""Counts requests against rate limits.

The counts are kept in the database, so that all web processes share them without Redis.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from threading import Lock

from django.db import transaction
from django.db.models import F
from django.utils import timezone
from django.utils.crypto import salted_hmac

from benchmarks_site.fleet.models import Tally

_MAX_KEYS_IN_MEMORY = 10_000


def _digest(key: str) -> str:
    # Keys are hashed, because someone may have typed their password as the username.
    return salted_hmac(__name__, key.encode(errors="replace"), algorithm="sha256").hexdigest()


def spend(limits: Mapping[str, int], window: timedelta, amount: int = 1) -> datetime | None:
    """Counts a request against the limit of every key, and returns None if it is allowed.

    If any key has reached its limit, it counts nothing and returns the time at which to retry.
    """
    now, has_new_window = timezone.now(), False
    with transaction.atomic():
        # Rows are locked in sorted order, so that two processes can't deadlock.
        tallies = {
            key: Tally.objects.select_for_update().get_or_create(
                key=_digest(key), defaults={"ends_at": now}
            )[0]
            for key in sorted(limits)
        }
        blocked_until = [
            tally.ends_at
            for key, tally in tallies.items()
            if tally.ends_at > now and tally.count >= limits[key]
        ]
        if blocked_until:
            transaction.set_rollback(True)
            return max(blocked_until)
        for tally in tallies.values():
            if tally.ends_at <= now:
                tally.count, tally.ends_at, has_new_window = 0, now + window, True
            tally.count += amount
            tally.save()
    if has_new_window:
        _delete_expired_tallies(now)
    return None


def _delete_expired_tallies(now: datetime) -> None:
    with transaction.atomic():
        expired = Tally.objects.select_for_update(skip_locked=True).filter(ends_at__lt=now)
        Tally.objects.filter(pk__in=list(expired.values_list("pk", flat=True)[:500])).delete()


def refund(keys: Iterable[str]) -> None:
    """Takes back one counted request from each key."""
    for key in keys:
        Tally.objects.filter(key=_digest(key), count__gt=0).update(count=F("count") - 1)


class BatchedLimit:
    """A rate limit that counts in memory, and writes to the database every 1% of the limit.

    Most requests therefore cost no query, and each process may allow up to 1% too many.
    """

    def __init__(self, window: timedelta) -> None:
        self._window = window
        self._lock = Lock()
        self._unsaved_counts: Counter[str] = Counter()
        self._blocked_until: dict[str, datetime] = {}

    def spend(self, key: str, limit: int) -> datetime | None:
        """Counts one request. Returns None if it is allowed, or else the time at which to retry."""
        batch_size = max(1, limit // 100)
        with self._lock:
            retry_at = self._blocked_until.get(key)
            if retry_at and retry_at > timezone.now():
                return retry_at
            if len(self._unsaved_counts) > _MAX_KEYS_IN_MEMORY:
                self._unsaved_counts.clear()
                self._blocked_until.clear()
            self._unsaved_counts[key] += 1
            if self._unsaved_counts[key] < batch_size:
                return None
            self._unsaved_counts[key] = 0
        retry_at = spend({key: limit}, self._window, batch_size)
        if retry_at:
            self._blocked_until[key] = retry_at
        return retry_at
