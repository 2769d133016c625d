"""Who is asking. Each role may do all that the ones before it may.

Keeps a page for those who may use it.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from typing import Any, TypeVar, cast

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from benchmarks_site.core.http import to_sign_in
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


def account_of(request: HttpRequest) -> User:
    """Returns who is signed in, for a view that `needs` an account."""
    assert isinstance(request.user, User)
    return request.user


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
