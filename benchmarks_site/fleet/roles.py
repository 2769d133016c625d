"""Who is asking. Each role may do all that the ones before it may."""

from enum import IntEnum

from django.http import HttpRequest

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
