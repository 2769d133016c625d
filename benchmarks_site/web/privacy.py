"""Closes a private site to outsiders, and keeps insiders' replies out of caches."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, JsonResponse
from django.http.response import HttpResponseBase
from django.utils.cache import patch_cache_control, patch_vary_headers
from django.utils.deprecation import MiddlewareMixin

from benchmarks_site.fleet.tokens import offered_secret, token_of
from benchmarks_site.web.access import is_api, to_sign_in, view_name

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
