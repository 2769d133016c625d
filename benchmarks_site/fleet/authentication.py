"""Authenticates API requests. Reading accepts a token or a session, and writing needs a token."""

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
from benchmarks_site.fleet.tokens import secret_in_header, token_of

if TYPE_CHECKING:
    from rest_framework.views import APIView


class TokenAuthentication(BaseAuthentication):
    """Authenticates a request by its `Authorization: Token …` header."""

    def authenticate(self, request: Request) -> tuple[AnonymousUser, Token] | None:
        if secret_in_header(request) is None:
            return None
        token = token_of(request)
        if token is None:
            raise AuthenticationFailed("The token is unknown, revoked or expired.")
        return AnonymousUser(), token

    def authenticate_header(self, request: Request) -> str:
        return "Token"


class ReadOnlySessionAuthentication(BaseAuthentication):
    """Accepts a signed-in browser for reading, so that pages can link to the API's exports.

    It never authenticates a write, so it needs no CSRF check.
    """

    def authenticate(self, request: Request) -> tuple[Any, None] | None:
        user = getattr(request._request, "user", None)
        if request.method in SAFE_METHODS and user is not None and user.is_authenticated:
            return user, None
        return None


class TokenRequiredToWrite(BasePermission):
    """Allows any read, and allows a write by a token that has the view's `writer_role`."""

    def has_permission(self, request: Request, view: "APIView") -> bool:
        if request.method in SAFE_METHODS:
            return True
        if not isinstance(request.auth, Token):
            raise NotAuthenticated("Writing needs the header `Authorization: Token …`.")
        min_role = getattr(view, "writer_role", Role.STAFF)
        if role_of(request) < min_role:
            raise PermissionDenied(
                "This needs a staff token: paretoboard create_token NAME --staff"
                if min_role > Role.RUNNER
                else "A contributor's token can only upload results."
            )
        return True


class TokenScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    """Describes token authentication in the OpenAPI schema."""

    target_class = TokenAuthentication
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {
            "type": "apiKey",
            "in": "header",
            "name": "Authorization",
            "description": "Send `Token`, a space, and the token from `paretoboard create_token`.",
        }


class SessionScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    """Describes session authentication in the OpenAPI schema."""

    target_class = ReadOnlySessionAuthentication
    name = "session"

    def get_security_requirement(self, auto_schema: Any) -> Any:
        return {self.name: []} if auto_schema.method in SAFE_METHODS else None

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {
            "type": "apiKey",
            "in": "cookie",
            "name": settings.SESSION_COOKIE_NAME,
            "description": "This is the cookie of a signed-in browser. It can only read.",
        }


def authenticated_token(request: Request) -> Token:
    """Returns the token of a write request, which has already been checked."""
    assert isinstance(request.auth, Token)
    return request.auth


def authenticated_owner(request: Request) -> Owner:
    """Returns the owner of a write request's token."""
    return authenticated_token(request).owner
