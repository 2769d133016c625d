"""Issues and checks tokens."""

from typing import cast

from django.http import HttpRequest

from benchmarks_site.fleet.models import Owner, Token

_LABEL_CHARS = 50
_TOKEN_KEY = "paretoboard.token"


def runner_owner(name: str) -> Owner:
    return Owner.objects.get_or_create(kind=Owner.Kind.RUNNER, name=name)[0]


def check_new_token(owner_name: str, *, is_staff: bool, needs_approval: bool) -> None:
    """Keeps contributors and the lab's runners apart: a shared name would share their points."""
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


def issue_token(
    owner_name: str, *, is_staff: bool = False, needs_approval: bool = False
) -> tuple[Token, str]:
    """Returns the token and its secret, which can't be had again. A known name keeps its owner.

    Raises ValueError if check_new_token does.
    """
    check_new_token(owner_name, is_staff=is_staff, needs_approval=needs_approval)
    token, secret = Token.objects.create_key(
        name=owner_name[:_LABEL_CHARS],
        owner=runner_owner(owner_name),
        is_staff=is_staff,
        needs_approval=needs_approval,
    )
    return cast(Token, token), secret


def find_token(secret: str) -> Token | None:
    if not (secret.isascii() and secret.isprintable()):
        return None
    try:
        token = cast(Token, Token.objects.get_from_key(secret))
    except Token.DoesNotExist:
        return None
    return None if token.has_expired else token


def offered_secret(request: HttpRequest) -> str | None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "token" else None


def token_of(request: HttpRequest) -> Token | None:
    """The valid token that came with a request. It is looked up once, however many ask."""
    if _TOKEN_KEY not in request.META:
        secret = offered_secret(request)
        request.META[_TOKEN_KEY] = find_token(secret) if secret else None
    return cast(Token | None, request.META[_TOKEN_KEY])
