"""Keeps a form or an upload from being lost because the sign-in has expired.

A request that began while its sender was signed in is accepted, however long its body took to
arrive. A form that is sent later is held in a hidden field of a sign-in page, moves to the session
when the person signs in, and is then offered again.
"""

from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.core import signing
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.utils.deprecation import MiddlewareMixin
from django.views import csrf
from django.views.decorators.csrf import csrf_protect

from benchmarks_site.submissions.repeats import CSRF_FIELD, SIGN_IN_VIEWS

# The server adds this header, with the time at which the request's headers arrived. A client can't
# forge it, because servers convert the names of a client's headers to upper case.
STARTED_AT_HEADER = "paretoboard.started_at"
_HELD_FORM_FIELD = "held_form"
_SESSION_KEY = "paretoboard.held_form"


class _SessionAtStart(SessionStore):
    """A session that is renewed if it expired while the request's body was arriving.

    Signing out and removing a person delete the session's row, so neither is undone here.
    """

    # Django derives this from the class's name, and later requests must be able to read the data.
    key_salt = SessionStore().key_salt

    def __init__(self, session_key: str | None, started_at: datetime) -> None:
        super().__init__(session_key)
        self._started_at = started_at

    def load(self) -> dict[str, Any]:
        row = Session.objects.filter(pk=self.session_key, expire_date__gt=self._started_at).first()
        if row is None:
            return super().load()
        self.modified = row.expire_date <= timezone.now()
        return dict(row.get_decoded())


def _may_be_offered_again(request: HttpRequest) -> bool:
    """Returns whether the request is one of the site's forms, and is safe to show again."""
    return (
        request.resolver_match is not None
        and request.resolver_match.view_name not in SIGN_IN_VIEWS
        and CSRF_FIELD in request.POST
        # A password is never written back into a page.
        and not any("password" in name for name in request.POST)
    )


def _describe_form(request: HttpRequest) -> dict[str, Any]:
    """Returns a submitted form's address, fields and file names, as the resume page needs them."""
    return {
        "address": request.get_full_path(),
        "fields": [
            (name, value)
            for name, values in request.POST.lists()
            for value in values
            if name != CSRF_FIELD
        ],
        "files": [(name, [file.name for file in files]) for name, files in request.FILES.lists()],
    }


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Handles a failed CSRF check, and offers the form again if it came from the site's own page.

    Signing in changes the CSRF token, so this happens to a page that was opened before that.
    """
    is_from_our_page = request.headers.get("Origin") == f"{request.scheme}://{request.get_host()}"
    # A CSRF-exempt view reads the body itself, so the form's fields are no longer available.
    has_body = request.resolver_match and not hasattr(request.resolver_match.func, "csrf_exempt")
    if (
        is_from_our_page
        and has_body
        and request.user.is_authenticated
        and _may_be_offered_again(request)
    ):
        return render(request, "submissions/resume.html", _describe_form(request), status=403)
    return csrf.csrf_failure(request, reason)


@csrf_protect
def _hold_form(request: HttpRequest) -> HttpResponse:
    """Returns a sign-in page that carries the submitted form in a signed, hidden field.

    This way, the site stores nothing for someone who is signed out.
    """
    signed_form = signing.dumps(_describe_form(request), salt=__name__, compress=True)
    return render(request, "submissions/expired.html", {"held_form": signed_form}, status=403)


def posted_held_form(request: HttpRequest) -> str:
    """Returns the held form that came with an attempt to sign in, or an empty string."""
    return request.POST.get(_HELD_FORM_FIELD, "")


def move_held_form_to_session(request: HttpRequest) -> bool:
    """Moves a held form into the session that has just begun. Returns whether there was one."""
    try:
        request.session[_SESSION_KEY] = signing.loads(posted_held_form(request), salt=__name__)
    except signing.BadSignature:
        return False
    return True


def held_form_in_session(request: HttpRequest) -> dict[str, Any] | None:
    """Returns the form that is waiting in the session to be sent again, or None."""
    form: dict[str, Any] | None = request.session.get(_SESSION_KEY)
    return form


class ExpiredSignInMiddleware(MiddlewareMixin):
    """Keeps a POST from being lost when its session has expired."""

    def process_request(self, request: HttpRequest) -> None:
        """Judges the session's expiry by when the request began, not by when its body ended."""
        started_at = request.META.get(f"HTTP_{STARTED_AT_HEADER}")
        if request.method == "POST" and started_at:
            session_key = request.COOKIES.get(settings.SESSION_COOKIE_NAME)
            request.session = _SessionAtStart(session_key, datetime.fromisoformat(started_at))

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        """Holds a form that was redirected to sign in, and forgets one that has been resent."""
        if request.method != "POST" or not response.has_header("Location"):
            return response
        if urlsplit(response["Location"]).path in (reverse("login"), reverse("admin:login")):
            should_hold = not request.user.is_authenticated and _may_be_offered_again(request)
            return _hold_form(request) if should_hold else response
        if (form := held_form_in_session(request)) and form["address"] == request.get_full_path():
            del request.session[_SESSION_KEY]
        return response
