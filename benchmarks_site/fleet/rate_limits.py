"""Rate limits. The counts are in the database, which every web process shares and needs anyway."""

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
    # A key may hold anything that was typed as a name, a password included.
    return salted_hmac(__name__, key.encode(errors="replace"), algorithm="sha256").hexdigest()


def spend(limits: Mapping[str, int], window: timedelta, amount: int = 1) -> datetime | None:
    """Counts against every key, or else against none, and then returns when to come back."""
    now, began_window = timezone.now(), False
    with transaction.atomic():
        # In one order, so that two processes can't each hold a row that the other wants.
        tallies = {
            key: Tally.objects.select_for_update().get_or_create(
                key=_digest(key), defaults={"ends_at": now}
            )[0]
            for key in sorted(limits)
        }
        full = [
            t.ends_at for key, t in tallies.items() if t.ends_at > now and t.count >= limits[key]
        ]
        if full:
            transaction.set_rollback(True)
            return max(full)
        for tally in tallies.values():
            if tally.ends_at <= now:
                tally.count, tally.ends_at, began_window = 0, now + window, True
            tally.count += amount
            tally.save()
    if began_window:
        _forget_ended(now)
    return None


def _forget_ended(now: datetime) -> None:
    with transaction.atomic():
        ended = Tally.objects.select_for_update(skip_locked=True).filter(ends_at__lt=now)
        Tally.objects.filter(pk__in=list(ended.values_list("pk", flat=True)[:500])).delete()


def refund(keys: Iterable[str]) -> None:
    for key in keys:
        Tally.objects.filter(key=_digest(key), count__gt=0).update(count=F("count") - 1)


class BatchedLimit:
    """Counts in memory, and tells the database after each hundredth of the limit.

    So most requests cost no query, and each process may let 1% too many through.
    """

    def __init__(self, window: timedelta) -> None:
        self._window = window
        self._lock = Lock()
        self._untold: Counter[str] = Counter()
        self._refused_until: dict[str, datetime] = {}

    def spend(self, key: str, limit: int) -> datetime | None:
        batch = max(1, limit // 100)
        with self._lock:
            until = self._refused_until.get(key)
            if until and until > timezone.now():
                return until
            if len(self._untold) > _MAX_KEYS_IN_MEMORY:
                self._untold.clear()
                self._refused_until.clear()
            self._untold[key] += 1
            if self._untold[key] < batch:
                return None
            self._untold[key] = 0
        until = spend({key: limit}, self._window, batch)
        if until:
            self._refused_until[key] = until
        return until
