"""Inspects requests, and builds the links and redirects that pages share."""

from collections.abc import Collection
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, QueryDict
from django.http.response import HttpResponseBase
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme


def select_parameters(query: QueryDict, names: Collection[str]) -> QueryDict:
    """Returns a copy of the query with only these parameters, such as for a download link."""
    selected = QueryDict(mutable=True)
    for name in names:
        if name in query:
            selected.setlist(name, query.getlist(name))
    return selected


def is_loopback_url(url: str) -> bool:
    """Returns whether the URL works only on the site's own machine."""
    return urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")


def view_name(request: HttpRequest) -> str:
    """Returns the name of the matched route, such as `api:results`, or an empty string."""
    return request.resolver_match.view_name if request.resolver_match else ""


def submitted_data(request: HttpRequest) -> QueryDict | None:
    """Returns the fields of a submitted form, or None when its page is only being opened."""
    return request.POST if request.method == "POST" else None


def is_api_request(request: HttpRequest) -> bool:
    """Returns whether the request is for the API, and not for a page that people read."""
    return view_name(request).startswith("api:")


def page_to_return_to(request: HttpRequest) -> str:
    """Returns the address, with its whole query, that should open after signing in."""
    if request.method in ("GET", "HEAD"):
        return request.get_full_path()
    # The address that a form posts to can't be opened, so return to the page that has the form.
    referrer = request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(referrer, {request.get_host()}):
        return reverse("home")
    return urlsplit(referrer)._replace(scheme="", netloc="").geturl()


def redirect_to_sign_in(request: HttpRequest) -> HttpResponseBase:
    """Redirects to the sign-in page, which returns to the current page afterwards."""
    return redirect_to_login(page_to_return_to(request))


def site_url(request: HttpRequest) -> str:
    return str(settings.PUBLIC_URL) or request.build_absolute_uri("/").rstrip("/")


def safe_next_url(request: HttpRequest, usual: str) -> str:
    """Returns the page that sent the user here if it is on this site, and `usual` otherwise."""
    asked = request.GET.get("next", "")
    is_ours = asked.startswith("/") and url_has_allowed_host_and_scheme(asked, allowed_hosts=None)
    return asked if is_ours else usual
