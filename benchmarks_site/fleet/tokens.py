"""Issues and checks tokens, and records when each was last used."""

from contextlib import suppress
from datetime import timedelta
from threading import local
from typing import Any, cast

from django.contrib.auth.models import User
from django.db import DatabaseError
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from benchmarks_site.fleet.models import Owner, Token

_MAX_LABEL_CHARS = 50
_TOKEN_KEY = "paretoboard.token"
# Recording every use would add a write to every request.
_LAST_USE_PRECISION = timedelta(minutes=10)
_current_request = local()


def active_tokens() -> QuerySet[Token]:
    """Returns the tokens whose `state` is active."""
    not_expired = Q(expiry_date=None) | Q(expiry_date__gte=timezone.now())
    person_may_hold_it = Q(person__is_active=True) & (Q(person__is_staff=True) | Q(is_staff=False))
    return Token.objects.filter(not_expired, Q(person=None) | person_may_hold_it, revoked=False)


def runner_owner(name: str) -> Owner:
    """Returns the owner for a runner of this name, and creates it if it is new."""
    return Owner.objects.get_or_create(kind=Owner.Kind.RUNNER, name=name)[0]


def check_new_token(owner_name: str, *, is_staff: bool, needs_approval: bool) -> None:
    """Raises ValueError unless an owner of this name may have such a token.

    An outside contributor and one of the lab's runners can't share a name, because their results
    would replace each other's points.
    """
    if is_staff and needs_approval:
        raise ValueError("A token can't be both a staff token and a contributor's.")
    owner = Owner.objects.filter(kind=Owner.Kind.RUNNER, name=owner_name).first()
    if owner is None:
        return
    newest = owner.tokens.order_by("created").last()
    if newest is None and not owner.devices.exists():
        return
    was_contributor = newest is not None and newest.needs_approval
    if was_contributor != needs_approval:
        known_as = "an outside contributor" if was_contributor else "one of the lab's runners"
        raise ValueError(
            f"{owner_name!r} is {known_as}. Choose another name, or first change "
            '"Needs approval" on its newest token in the admin.'
        )


def check_person(token: Token, person: User) -> None:
    """Raises ValueError unless the token may belong to this person."""
    if not token.may_belong_to(person):
        problem = (
            "is not staff, and this is a staff token" if person.is_active else "has been removed"
        )
        raise ValueError(f"{person.username} {problem}.")


def issue_token(
    owner_name: str,
    *,
    is_staff: bool = False,
    needs_approval: bool = False,
    by: User | None = None,
    made_with: Token.MadeWith = Token.MadeWith.COMMAND,
) -> tuple[Token, str]:
    """Creates a token, and returns it with its secret, which can't be recovered later.

    Tokens with the same `owner_name` share one owner. Raises ValueError if that owner, or the
    person `by`, may not have such a token.
    """
    if by:
        check_person(Token(is_staff=is_staff), by)
    check_new_token(owner_name, is_staff=is_staff, needs_approval=needs_approval)
    token, secret = Token.objects.create_key(
        name=owner_name[:_MAX_LABEL_CHARS],
        owner=runner_owner(owner_name),
        is_staff=is_staff,
        needs_approval=needs_approval,
        person=by,
        made_by=by.username if by else "",
        made_with=made_with,
    )
    return cast(Token, token), secret


def find_token(secret: str) -> Token | None:
    """Returns the active token that has this secret, or None."""
    if not (secret.isascii() and secret.isprintable()):
        return None
    token = active_tokens().filter(prefix=secret.partition(".")[0]).first()
    return token if token and token.is_valid(secret) else None


def secret_in_header(request: HttpRequest) -> str | None:
    """Returns the unchecked secret in the request's `Authorization: Token …` header, or None."""
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "token" else None


def token_of(request: HttpRequest) -> Token | None:
    """Returns the request's valid token, or None. It is looked up only once for each request."""
    if _TOKEN_KEY not in request.META:
        secret = secret_in_header(request)
        request.META[_TOKEN_KEY] = _current_request.token = find_token(secret) if secret else None
    return cast(Token | None, request.META[_TOKEN_KEY])


def record_use(**signal: Any) -> None:
    """Records when the request's token was used, as a `request_finished` receiver.

    It runs after the reply has been sent, so that a read never waits for the database's writers.
    """
    token, now = vars(_current_request).pop("token", None), timezone.now()
    if token and (token.last_used_at is None or now - token.last_used_at > _LAST_USE_PRECISION):
        # If the database is busy or full, the token's next request tries again.
        with suppress(DatabaseError):
            Token.objects.filter(pk=token.pk).update(last_used_at=now)
