"""Applies the rate limits to sign-in, and to every write by page or API."""

import ipaddress
import math
import unicodedata
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.http.response import HttpResponseBase
from django.shortcuts import render
from django.utils import timezone
from django.utils.deprecation import MiddlewareMixin

from benchmarks_site.fleet import limits
from benchmarks_site.fleet.tokens import token_of
from benchmarks_site.web.access import is_api, view_name

_SIGN_IN_WINDOW = timedelta(minutes=5)
_WRITE_WINDOW = timedelta(minutes=1)
# An address may be a whole office, and anyone can guess at an account to keep its owner out.
_SHARED_ALLOWANCE = 10
_ATTEMPT_KEY = "paretoboard.sign_in_limits"


def client_address(request: HttpRequest) -> str:
    text: str = request.META.get("REMOTE_ADDR", "")
    hops = request.headers.get("X-Forwarded-For", "").split(",")
    # Each proxy adds on the right. What stands further left, the client may have written.
    if 0 < settings.PROXY_COUNT <= len(hops):
        text = hops[-settings.PROXY_COUNT].strip() or text
    # Some proxies add the port, which differs for each connection.
    if text.startswith("[") or text.count(":") == 1:
        text = text.removeprefix("[").partition("]" if "]" in text else ":")[0]
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return text
    if isinstance(address, ipaddress.IPv6Address):
        # One customer has a whole /64.
        return str(address.ipv4_mapped or ipaddress.ip_network((int(address), 64), strict=False))
    return text


def _account_tried(request: HttpRequest, kwargs: dict[str, Any]) -> str | None:
    """Whose password or link this request would test, if anyone's."""
    name = view_name(request)
    if name == "sign-in":
        return f"link {kwargs['user_id']}"
    if request.method in ("GET", "HEAD"):
        return None
    if name in ("login", "admin:login"):
        typed = request.POST.get("username", "")[:1000].strip()
        return f"name {unicodedata.normalize('NFKC', typed)}"
    if name in ("password", "admin:password_change") and request.user.is_authenticated:
        return f"name {request.user.get_username()}"
    return None


def _writer(request: HttpRequest) -> str:
    """Only what has been verified, or a stranger could use up a runner's allowance."""
    if token := token_of(request):
        return f"token {token.prefix}"
    if request.user.is_authenticated:
        return f"account {request.user.pk}"
    return f"address {client_address(request)}"


def _too_many(request: HttpRequest, what: str, until: datetime) -> HttpResponse:
    wait_s = max(1, math.ceil((until - timezone.now()).total_seconds()))
    detail = f"Too many {what}. Try again in {wait_s} s."
    response = (
        JsonResponse({"detail": detail}, status=429)
        if is_api(request)
        else render(request, "429.html", {"detail": detail}, status=429)
    )
    response["Retry-After"] = wait_s
    return response


class RateLimits(MiddlewareMixin):
    def __init__(self, get_response: Any) -> None:
        super().__init__(get_response)
        self._writes = limits.BatchedLimit(_WRITE_WINDOW)

    def process_view(
        self, request: HttpRequest, view: Callable[..., Any], args: Any, kwargs: Any
    ) -> HttpResponse | None:
        is_write = request.method not in ("GET", "HEAD", "OPTIONS")
        if is_write and settings.WRITES_PER_MINUTE:
            until = self._writes.spend(_writer(request), settings.WRITES_PER_MINUTE)
            if until:
                return _too_many(request, "writes", until)
        if (most := settings.SIGN_IN_ATTEMPTS) and (account := _account_tried(request, kwargs)):
            address = client_address(request)
            allowed = {
                f"sign-in from {address} as {account}": most,
                f"sign-in from {address}": most * _SHARED_ALLOWANCE,
                f"sign-in as {account}": most * _SHARED_ALLOWANCE,
            }
            # Counted first and refunded on success, or guesses sent together would all be tried.
            if until := limits.spend(allowed, _SIGN_IN_WINDOW):
                return _too_many(request, "failed attempts to sign in", until)
            request.META[_ATTEMPT_KEY] = allowed
        return None

    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        # Each of these views redirects only when the password or link was right.
        if _ATTEMPT_KEY in request.META and response.status_code == 302:
            limits.refund(request.META[_ATTEMPT_KEY])
        return response
