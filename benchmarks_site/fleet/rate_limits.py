"""Limits how often clients may write, try to sign in, or do other costly things.

The counts are kept in the database, so that all web processes share them without Redis.
"""

import ipaddress
import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from threading import Lock
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.deprecation import MiddlewareMixin

from benchmarks_site.core.http import is_api_request, view_name
from benchmarks_site.fleet.models import Tally
from benchmarks_site.fleet.tokens import token_of

_MAX_KEYS_IN_MEMORY = 10_000
_SIGN_IN_WINDOW = timedelta(minutes=5)
_WRITE_WINDOW = timedelta(minutes=1)
# The limits for one address and for one account are this many times the limit for the pair. An
# address may be a whole office, and anyone could lock an account by guessing its password.
_SHARED_LIMIT_FACTOR = 10
_SIGN_IN_LIMITS_KEY = "paretoboard.sign_in_limits"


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


def client_address(request: HttpRequest) -> str:
    """Returns the address that identifies a client for rate limits.

    It reads X-Forwarded-For only as far as the trusted proxies wrote it. For IPv6, it returns the
    /64 network.
    """
    text: str = request.META.get("REMOTE_ADDR", "")
    forwarded_for = request.headers.get("X-Forwarded-For", "").split(",")
    # Each proxy appends an address. The client may have written any that come before those.
    if 0 < settings.PROXY_COUNT <= len(forwarded_for):
        text = forwarded_for[-settings.PROXY_COUNT].strip() or text
    # Some proxies add the port, which differs for each connection.
    if text.startswith("[") or text.count(":") == 1:
        text = text.removeprefix("[").partition("]" if "]" in text else ":")[0]
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return text
    if isinstance(address, ipaddress.IPv6Address):
        # An internet provider gives each customer a whole /64.
        return str(address.ipv4_mapped or ipaddress.ip_network((int(address), 64), strict=False))
    return text


def _sign_in_target(request: HttpRequest, kwargs: dict[str, Any]) -> str | None:
    """Returns a key for the account whose password or link this request tries, or None."""
    route = view_name(request)
    if route == "sign-in":
        return f"link {kwargs['user_id']}"
    if request.method in ("GET", "HEAD"):
        return None
    if route in ("login", "admin:login"):
        username = request.POST.get("username", "")[:1000].strip()
        return f"name {unicodedata.normalize('NFKC', username)}"
    if route in ("password", "admin:password_change") and request.user.is_authenticated:
        return f"name {request.user.get_username()}"
    return None


def _writer_key(request: HttpRequest) -> str:
    """Returns the key that a write is counted against.

    Only a verified token or account is used. Otherwise anyone could use up a runner's limit.
    """
    if token := token_of(request):
        return f"token {token.prefix}"
    if request.user.is_authenticated:
        return f"account {request.user.pk}"
    return f"address {client_address(request)}"


def _too_many_requests(request: HttpRequest, action: str, retry_at: datetime) -> HttpResponse:
    """Returns a 429 reply, as JSON for the API and as a page for people."""
    wait_s = max(1, math.ceil((retry_at - timezone.now()).total_seconds()))
    detail = f"Too many {action}. Try again in {wait_s} s."
    response = (
        JsonResponse({"detail": detail}, status=429)
        if is_api_request(request)
        else render(request, "429.html", {"detail": detail}, status=429)
    )
    response["Retry-After"] = wait_s
    return response


class RateLimitMiddleware(MiddlewareMixin):
    """Limits all writes, by page or by API, and failed attempts to sign in."""

    def __init__(self, get_response: Any) -> None:
        super().__init__(get_response)
        self._write_limit = BatchedLimit(_WRITE_WINDOW)

    def process_view(
        self, request: HttpRequest, view: Callable[..., Any], args: Any, kwargs: Any
    ) -> HttpResponse | None:
        is_write = request.method not in ("GET", "HEAD", "OPTIONS")
        if is_write and settings.WRITES_PER_MINUTE:
            retry_at = self._write_limit.spend(_writer_key(request), settings.WRITES_PER_MINUTE)
            if retry_at:
                return _too_many_requests(request, "writes", retry_at)
        if (max_attempts := settings.SIGN_IN_ATTEMPTS) and (
            account := _sign_in_target(request, kwargs)
        ):
            address = client_address(request)
            limits = {
                f"sign-in from {address} as {account}": max_attempts,
                f"sign-in from {address}": max_attempts * _SHARED_LIMIT_FACTOR,
                f"sign-in as {account}": max_attempts * _SHARED_LIMIT_FACTOR,
            }
            # The attempt is counted now and refunded if it succeeds. Counting only after a failure
            # would let many guesses that are sent together all be tried.
            if retry_at := spend(limits, _SIGN_IN_WINDOW):
                return _too_many_requests(request, "failed attempts to sign in", retry_at)
            request.META[_SIGN_IN_LIMITS_KEY] = limits
        return None

    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        # Each of these views redirects only when the password or link was right.
        if _SIGN_IN_LIMITS_KEY in request.META and response.status_code == 302:
            refund(request.META[_SIGN_IN_LIMITS_KEY])
        return response
