"""Applies the rate limits to sign-in, and to every write by page or API.

Closes a private site to outsiders, and keeps insiders' replies out of caches.
"""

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
from django.utils.cache import patch_cache_control, patch_vary_headers
from django.utils.deprecation import MiddlewareMixin

from benchmarks_site.core.http import is_api, to_sign_in, view_name
from benchmarks_site.fleet import rate_limits
from benchmarks_site.fleet.tokens import offered_secret, token_of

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
        self._writes = rate_limits.BatchedLimit(_WRITE_WINDOW)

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
            if until := rate_limits.spend(allowed, _SIGN_IN_WINDOW):
                return _too_many(request, "failed attempts to sign in", until)
            request.META[_ATTEMPT_KEY] = allowed
        return None

    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        # Each of these views redirects only when the password or link was right.
        if _ATTEMPT_KEY in request.META and response.status_code == 302:
            rate_limits.refund(request.META[_ATTEMPT_KEY])
        return response


# Static files are served before any of this.
_ALWAYS_OPEN = {"login", "logout", "sign-in", "admin:login", "healthz", "runner", "favicon"}
_ALWAYS_OPEN |= {"robots"}
# Its address is a secret that only a contributor has.
_ALWAYS_OPEN |= {"contributions"}


def _is_for_contributors(request: HttpRequest) -> bool:
    """Returns whether the request can only add or read the caller's own results."""
    if view_name(request) == "api:results" and request.method != "POST":
        # The error for an unknown filter would tell which names the site has.
        return set(request.GET) <= {"cursor", "page_size", "format"}
    return view_name(request) in ("api:results", "api:result", "api:contributions")


def _refuse_outsider(request: HttpRequest) -> HttpResponseBase | None:
    if not is_api(request):
        return to_sign_in(request)
    token = token_of(request)
    if token is None and offered_secret(request) is None and view_name(request) == "api:docs":
        return to_sign_in(request)
    if token is None:
        detail = (
            "This site is private. Sign in, or send the header `Authorization: Token …`."
            if offered_secret(request) is None
            else "The token is unknown, revoked or expired."
        )
        return JsonResponse({"detail": detail}, status=401, headers={"WWW-Authenticate": "Token"})
    if token.needs_approval and not token.is_staff and not _is_for_contributors(request):
        detail = (
            "This site is private. A contributor's token can only upload and read its own results."
        )
        return JsonResponse({"detail": detail}, status=403)
    return None


class Privacy(MiddlewareMixin):
    def process_view(
        self, request: HttpRequest, view: Callable[..., Any], args: Any, kwargs: Any
    ) -> HttpResponseBase | None:
        if not settings.PRIVATE_SITE or view_name(request) in _ALWAYS_OPEN:
            return None
        return None if request.user.is_authenticated else _refuse_outsider(request)

    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        patch_vary_headers(response, ["Authorization", "Cookie"])
        if "Authorization" in request.headers or settings.SESSION_COOKIE_NAME in request.COOKIES:
            patch_cache_control(response, private=True, no_store=True)
        return response
