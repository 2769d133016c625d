"""Keeps visitors out of a private site, and private replies out of caches."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, JsonResponse
from django.http.response import HttpResponseBase
from django.utils.cache import patch_cache_control, patch_vary_headers
from django.utils.deprecation import MiddlewareMixin

from benchmarks_site.core.http import is_api_request, redirect_to_sign_in, view_name
from benchmarks_site.fleet.tokens import secret_in_header, token_of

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
