"""Who is asking. Each role may do all that the ones before it may.

Keeps a page for those who may use it.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, QueryDict
from django.http.response import HttpResponseBase
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from benchmarks_site.fleet.models import Token


class Role(IntEnum):
    VISITOR = 0
    # An outsider's token: its results wait for approval.
    CONTRIBUTOR = 1
    # A plain token: uploads results, and takes its own jobs.
    RUNNER = 2
    # An account: uploads models and queues work.
    MEMBER = 3
    STAFF = 4

    @property
    def sees_private(self) -> bool:
        return self >= Role.RUNNER


def role_of(request: HttpRequest) -> Role:
    token = getattr(request, "auth", None)
    if isinstance(token, Token):
        if token.is_staff:
            return Role.STAFF
        return Role.CONTRIBUTOR if token.needs_approval else Role.RUNNER
    if request.user.is_authenticated:
        return Role.STAFF if request.user.is_staff else Role.MEMBER
    return Role.VISITOR


ViewT = TypeVar("ViewT", bound=Callable[..., HttpResponseBase])


def view_name(request: HttpRequest) -> str:
    return request.resolver_match.view_name if request.resolver_match else ""


def posted(request: HttpRequest) -> QueryDict | None:
    """Returns the fields of a form that was sent, or None when its page is only being opened."""
    return request.POST if request.method == "POST" else None


def account_of(request: HttpRequest) -> User:
    """Returns who is signed in, for a view that `needs` an account."""
    assert isinstance(request.user, User)
    return request.user


def is_api(request: HttpRequest) -> bool:
    return view_name(request).startswith("api:")


def page_to_return_to(request: HttpRequest) -> str:
    """Returns the address, with its whole query, that should open after signing in."""
    if request.method in ("GET", "HEAD"):
        return request.get_full_path()
    # An action's own address can't be opened, so it is the page that sent the form.
    referrer = request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(referrer, {request.get_host()}):
        return reverse("home")
    return urlsplit(referrer)._replace(scheme="", netloc="").geturl()


def to_sign_in(request: HttpRequest) -> HttpResponseBase:
    return redirect_to_login(page_to_return_to(request))


def needs(least: Role) -> Callable[[ViewT], ViewT]:
    def guard(view: ViewT) -> ViewT:
        @wraps(view)
        def guarded(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            role = role_of(request)
            if role == Role.VISITOR:
                return to_sign_in(request)
            if role < least:
                raise PermissionDenied("This is for staff.")
            return view(request, *args, **kwargs)

        return cast(ViewT, guarded)

    return guard
