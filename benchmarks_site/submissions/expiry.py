"""Keeps a form or an upload from being lost because the sign-in has expired.

A request that began while its sender was signed in is accepted, however long its body took.
A form that is sent later is held on a sign-in page, and offered again afterwards.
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

# The server notes among a request's headers when they arrived. Servers put the names of a
# client's headers in capitals, so a client can't send this one.
STARTED_AT_HEADER = "paretoboard.started_at"
_HELD_FIELD = "held_form"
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
    return (
        request.resolver_match is not None
        and request.resolver_match.view_name not in SIGN_IN_VIEWS
        and CSRF_FIELD in request.POST
        # A password is never written back into a page.
        and not any("password" in name for name in request.POST)
    )


def _form_in(request: HttpRequest) -> dict[str, Any]:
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
    """Offers a form again if it is from our own page, which was opened before the last sign-in."""
    is_from_our_page = request.headers.get("Origin") == f"{request.scheme}://{request.get_host()}"
    # A view that reads its own body has used it up by now.
    has_body = request.resolver_match and not hasattr(request.resolver_match.func, "csrf_exempt")
    if (
        is_from_our_page
        and has_body
        and request.user.is_authenticated
        and _may_be_offered_again(request)
    ):
        return render(request, "submissions/resume.html", _form_in(request), status=403)
    return csrf.csrf_failure(request, reason)


@csrf_protect
def _hold_form(request: HttpRequest) -> HttpResponse:
    """The form travels in the sign-in page, so nothing is stored for someone who is signed out."""
    held = signing.dumps(_form_in(request), salt=__name__, compress=True)
    return render(request, "submissions/expired.html", {"held_form": held}, status=403)


def held_form_in(request: HttpRequest) -> str:
    """Returns the held form that came with an attempt to sign in, or an empty string."""
    return request.POST.get(_HELD_FIELD, "")


def keep_held_form(request: HttpRequest) -> bool:
    """Moves a held form into the session that has just begun. Returns whether there was one."""
    try:
        request.session[_SESSION_KEY] = signing.loads(held_form_in(request), salt=__name__)
    except signing.BadSignature:
        return False
    return True


def kept_form(request: HttpRequest) -> dict[str, Any] | None:
    form: dict[str, Any] | None = request.session.get(_SESSION_KEY)
    return form


class ExpiredSignIns(MiddlewareMixin):
    def process_request(self, request: HttpRequest) -> None:
        started_at = request.META.get(f"HTTP_{STARTED_AT_HEADER}")
        if request.method == "POST" and started_at:
            session_key = request.COOKIES.get(settings.SESSION_COOKIE_NAME)
            request.session = _SessionAtStart(session_key, datetime.fromisoformat(started_at))

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if request.method != "POST" or not response.has_header("Location"):
            return response
        if urlsplit(response["Location"]).path in (reverse("login"), reverse("admin:login")):
            is_held = not request.user.is_authenticated and _may_be_offered_again(request)
            return _hold_form(request) if is_held else response
        if (form := kept_form(request)) and form["address"] == request.get_full_path():
            del request.session[_SESSION_KEY]
        return response
