"""Works out the role of whoever sent a request, and restricts pages by role."""

from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from typing import Any, TypeVar, cast

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from benchmarks_site.core.http import redirect_to_sign_in
from benchmarks_site.fleet.models import Token

ViewT = TypeVar("ViewT", bound=Callable[..., HttpResponseBase])


class Role(IntEnum):
    """A level of access. Each role may do everything that the lower ones may."""

    VISITOR = 0
    # An outside contributor's token uploads results, which wait for approval.
    CONTRIBUTOR = 1
    # An ordinary token uploads results and takes its own jobs.
    RUNNER = 2
    # An account also uploads models and queues work.
    MEMBER = 3
    STAFF = 4

    @property
    def sees_private(self) -> bool:
        return self >= Role.RUNNER


def role_of(request: HttpRequest) -> Role:
    """Returns the role of the request's API token, or else that of its signed-in user."""
    token = getattr(request, "auth", None)
    if isinstance(token, Token):
        if token.is_staff:
            return Role.STAFF
        return Role.CONTRIBUTOR if token.needs_approval else Role.RUNNER
    if request.user.is_authenticated:
        return Role.STAFF if request.user.is_staff else Role.MEMBER
    return Role.VISITOR


def signed_in_user(request: HttpRequest) -> User:
    """Returns the signed-in user, in a view that requires one."""
    assert isinstance(request.user, User)
    return request.user


def require_role(min_role: Role) -> Callable[[ViewT], ViewT]:
    """Returns a decorator that restricts a page to this role and higher ones.

    Visitors are sent to sign in, and signed-in users with a lower role get a 403.
    """

    def decorate(view: ViewT) -> ViewT:
        @wraps(view)
        def restricted_view(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
            role = role_of(request)
            if role == Role.VISITOR:
                return redirect_to_sign_in(request)
            if role < min_role:
                raise PermissionDenied("Only staff can do this.")
            return view(request, *args, **kwargs)

        return cast(ViewT, restricted_view)

    return decorate
