"""Gives a form that is sent twice, as by a double click, the reply that it got the first time.

Django masks the CSRF token differently on every page that it renders. So two requests with the same
token, address, fields and files are one form sent twice, and forms need no extra field.
"""

import base64
import hashlib
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

import msgspec
from cryptography.fernet import Fernet
from django.contrib import messages
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import CSRF_TOKEN_LENGTH
from django.shortcuts import render
from django.utils import timezone
from django.utils.cache import add_never_cache_headers
from django.utils.crypto import salted_hmac
from django.utils.deprecation import MiddlewareMixin
from django.utils.html import conditional_escape
from django.utils.safestring import SafeString

from benchmarks_site.submissions.models import Submission

CSRF_FIELD = "csrfmiddlewaretoken"
REMEMBERED_FOR = timedelta(minutes=10)
MAX_WAIT_S = 45
_POLL_INTERVAL_S = 0.1
_CLAIM_KEY = "paretoboard.submission"
_KEEP_ATTRIBUTE = "keep_for_repeats"
# These views change the session, which a stored reply can't repeat.
SIGN_IN_VIEWS = {
    *("login", "logout", "sign-in", "password"),
    *("admin:login", "admin:logout", "admin:password_change", "admin:auth_user_password_change"),
}
# A model file is stored by its hash, and hashing gigabytes a second time would only be slow.
_EXEMPT_VIEWS = {*SIGN_IN_VIEWS, "sweep-upload"}


class _Reply(msgspec.Struct):
    """The parts of a reply that are stored, so that it can be repeated."""

    status: int
    location: str | None
    content: bytes
    # Each message is its level and its HTML.
    messages: list[tuple[int, bytes]]


def keep_for_repeats(response: HttpResponse) -> HttpResponse:
    """Marks a page as a form's successful outcome, so that a repeat of the form gets it too.

    A redirect is treated as one without this.
    """
    setattr(response, _KEEP_ATTRIBUTE, True)
    return response


def _digest(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()


def _cipher(key: bytes) -> Fernet:
    """Returns the cipher for a stored reply, which may show a token.

    The key comes from the form, which is not stored, so the database and its backups can't
    reveal the reply.
    """
    return Fernet(base64.urlsafe_b64encode(key))


def _pending_messages(request: HttpRequest) -> list[tuple[int, bytes]]:
    """Returns the messages that are waiting to be shown, without consuming them."""
    storage: Any = messages.get_messages(request)
    pending = [(message.level, conditional_escape(message.message).encode()) for message in storage]
    storage.used = False
    return pending


def _encrypt_reply(request: HttpRequest, response: HttpResponse, key: bytes) -> bytes:
    location = response.get("Location")
    reply = _Reply(response.status_code, location, response.content, _pending_messages(request))
    return _cipher(key).encrypt(msgspec.msgpack.encode(reply))


def _repeat_reply(request: HttpRequest, encrypted: bytes, key: bytes) -> HttpResponse:
    """Rebuilds the stored reply, and queues its messages unless they are already waiting."""
    reply = msgspec.msgpack.decode(_cipher(key).decrypt(encrypted), type=_Reply)
    pending = _pending_messages(request)
    for level, html in reply.messages:
        if (level, html) not in pending:
            messages.add_message(request, level, SafeString(html.decode()))
    response = (
        HttpResponseRedirect(reply.location, status=reply.status)
        if reply.location
        else HttpResponse(reply.content, status=reply.status)
    )
    add_never_cache_headers(response)
    return response


def claim_form(request: HttpRequest, files: Iterable[tuple[str, str]]) -> HttpResponse | None:
    """Returns None if the form is new and should be processed, and otherwise the first reply.

    If the first request is still running, this waits for it. `files` has each upload's name and
    hash. The middleware calls this for most forms, and a view that parses its own body must call it
    itself.
    """
    if len(request.POST.get(CSRF_FIELD, "")) != CSRF_TOKEN_LENGTH:
        return None
    form = [request.user.pk, request.get_full_path(), sorted(request.POST.lists()), list(files)]
    key = salted_hmac("repeated form", ascii(form), algorithm="sha256").digest()
    Submission.objects.filter(received_at__lt=timezone.now() - REMEMBERED_FOR).delete()
    deadline_s = time.monotonic() + MAX_WAIT_S
    while True:
        # Of two requests that arrive together, the unique digest lets only one add the row.
        submission, is_new = Submission.objects.get_or_create(digest=_digest(key))
        if is_new:
            request.META[_CLAIM_KEY] = key
            return None
        if submission.encrypted_reply is not None:
            return _repeat_reply(request, bytes(submission.encrypted_reply), key)
        if time.monotonic() >= deadline_s:
            return render(request, "submissions/unfinished.html", status=409)
        time.sleep(_POLL_INTERVAL_S)


def _names_and_hashes(request: HttpRequest) -> Iterator[tuple[str, str]]:
    for field, uploads in request.FILES.lists():
        for upload in uploads:
            digest = hashlib.sha256()
            for chunk in upload.chunks():
                digest.update(chunk)
            upload.seek(0)
            yield f"{field}/{upload.name}", digest.hexdigest()


class RepeatedFormMiddleware(MiddlewareMixin):
    """Detects repeats of every form that a signed-in person sends, including the admin's."""

    def process_view(
        self, request: HttpRequest, view: Callable[..., Any], args: Any, kwargs: Any
    ) -> HttpResponse | None:
        # The API and the import form are exempt from the CSRF check, and read their own bodies.
        if request.method != "POST" or getattr(view, "csrf_exempt", False):
            return None
        assert request.resolver_match is not None
        if request.resolver_match.view_name in _EXEMPT_VIEWS or not request.user.is_authenticated:
            return None
        return claim_form(request, _names_and_hashes(request))

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        if key := request.META.pop(_CLAIM_KEY, None):
            submission = Submission.objects.filter(digest=_digest(key))
            # The work is done by now, so its reply must go out even if it can't be stored.
            with suppress(DatabaseError):
                if response.has_header("Location") or hasattr(response, _KEEP_ATTRIBUTE):
                    submission.update(encrypted_reply=_encrypt_reply(request, response, key))
                else:
                    # The form was refused, and may be sent again once the cause is gone.
                    submission.delete()
        return response
