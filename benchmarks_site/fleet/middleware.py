"""Limits how often clients write and sign in, and keeps visitors out of a private site."""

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

from benchmarks_site.core.http import is_api_request, redirect_to_sign_in, view_name
from benchmarks_site.fleet import rate_limits
from benchmarks_site.fleet.tokens import secret_in_header, token_of

_SIGN_IN_WINDOW = timedelta(minutes=5)
_WRITE_WINDOW = timedelta(minutes=1)
# The limits for one address and for one account are this many times the limit for the pair. An
# address may be a whole office, and anyone could lock an account by guessing its password.
_SHARED_LIMIT_FACTOR = 10
_SIGN_IN_LIMITS_KEY = "paretoboard.sign_in_limits"
# Anyone may open these on a private site. Static files are served before this middleware runs.
_OPEN_ROUTES = {
    "login",
    "logout",
    "sign-in",
    "admin:login",
    "healthz",
    "runner",
    "favicon",
    "robots",
    # This page's address holds a secret that only its contributor has.
    "contributions",
}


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
        self._write_limit = rate_limits.BatchedLimit(_WRITE_WINDOW)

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
            if retry_at := rate_limits.spend(limits, _SIGN_IN_WINDOW):
                return _too_many_requests(request, "failed attempts to sign in", retry_at)
            request.META[_SIGN_IN_LIMITS_KEY] = limits
        return None

    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        # Each of these views redirects only when the password or link was right.
        if _SIGN_IN_LIMITS_KEY in request.META and response.status_code == 302:
            rate_limits.refund(request.META[_SIGN_IN_LIMITS_KEY])
        return response


def _is_for_contributors(request: HttpRequest) -> bool:
    """Returns whether the request can only add or read the caller's own results."""
    if view_name(request) == "api:results" and request.method != "POST":
        # The error for an unknown filter would tell which names the site has.
        return set(request.GET) <= {"cursor", "page_size", "format"}
    return view_name(request) in ("api:results", "api:result", "api:contributions")


def _deny_without_session(request: HttpRequest) -> HttpResponseBase | None:
    """Returns the reply that keeps a request without a session out of a private site.

    Pages redirect to the sign-in page, and the API answers with JSON. It returns None if the
    request has a token that allows it.
    """
    if not is_api_request(request):
        return redirect_to_sign_in(request)
    token = token_of(request)
    if token is None and secret_in_header(request) is None and view_name(request) == "api:docs":
        return redirect_to_sign_in(request)
    if token is None:
        detail = (
            "This site is private. Sign in, or send the header `Authorization: Token …`."
            if secret_in_header(request) is None
            else "The token is unknown, revoked or expired."
        )
        return JsonResponse({"detail": detail}, status=401, headers={"WWW-Authenticate": "Token"})
    if token.needs_approval and not token.is_staff and not _is_for_contributors(request):
        detail = (
            "This site is private. A contributor's token can only upload and read its own results."
        )
        return JsonResponse({"detail": detail}, status=403)
    return None


class PrivacyMiddleware(MiddlewareMixin):
    """Requires a session or token on a private site, and keeps private replies out of caches."""

    def process_view(
        self, request: HttpRequest, view: Callable[..., Any], args: Any, kwargs: Any
    ) -> HttpResponseBase | None:
        if not settings.PRIVATE_SITE or view_name(request) in _OPEN_ROUTES:
            return None
        return None if request.user.is_authenticated else _deny_without_session(request)

    def process_response(
        self, request: HttpRequest, response: HttpResponseBase
    ) -> HttpResponseBase:
        patch_vary_headers(response, ["Authorization", "Cookie"])
        if "Authorization" in request.headers or settings.SESSION_COOKIE_NAME in request.COOKIES:
            patch_cache_control(response, private=True, no_store=True)
        return response
