"""A token or a signed-in browser says who is reading. Writing needs a token."""

from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import (
    AuthenticationFailed,
    NotAuthenticated,
    PermissionDenied,
)
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request

from benchmarks_site.fleet.models import Owner, Token
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.fleet.tokens import offered_secret, token_of

if TYPE_CHECKING:
    from rest_framework.views import APIView


class TokenAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[AnonymousUser, Token] | None:
        if offered_secret(request) is None:
            return None
        token = token_of(request)
        if token is None:
            raise AuthenticationFailed("The token is unknown, revoked or expired.")
        return AnonymousUser(), token

    def authenticate_header(self, request: Request) -> str:
        return "Token"


class SessionToRead(BaseAuthentication):
    """Lets the pages link to exports. It never writes, so it needs no check against forgery."""

    def authenticate(self, request: Request) -> tuple[Any, None] | None:
        user = getattr(request._request, "user", None)
        if request.method in SAFE_METHODS and user is not None and user.is_authenticated:
            return user, None
        return None


class TokenToWrite(BasePermission):
    def has_permission(self, request: Request, view: "APIView") -> bool:
        if request.method in SAFE_METHODS:
            return True
        if not isinstance(request.auth, Token):
            raise NotAuthenticated("Writing needs the header `Authorization: Token …`.")
        least = getattr(view, "writer_role", Role.STAFF)
        if role_of(request) < least:
            raise PermissionDenied(
                "This needs a staff token: paretoboard create_token NAME --staff"
                if least > Role.RUNNER
                else "A contributor's token can only upload results."
            )
        return True


class TokenScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = TokenAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {
            "type": "apiKey",
            "in": "header",
            "name": "Authorization",
            "description": "`Token`, a space, and what `paretoboard create_token` printed.",
        }


class SessionScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = SessionToRead
    name = "session"

    def get_security_requirement(self, auto_schema: Any) -> Any:
        return {self.name: []} if auto_schema.method in SAFE_METHODS else None

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {
            "type": "apiKey",
            "in": "cookie",
            "name": settings.SESSION_COOKIE_NAME,
            "description": "A browser that is signed in. It can only read.",
        }


def sender_token(request: Request) -> Token:
    assert isinstance(request.auth, Token)
    return request.auth


def sender(request: Request) -> Owner:
    return sender_token(request).owner
