"""Adds a content security policy that forbids inline code and content from other hosts."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

_Handler = Callable[[HttpRequest], HttpResponse]

_POLICY = "; ".join(
    [
        "default-src 'self'",
        # This is the hash of an empty string. Plotly adds an empty style element for its rules.
        "style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='",
        # Plotly uses a blob URL to save a chart as an image.
        "img-src 'self' data: blob:",
        "object-src 'none'",
        "base-uri 'none'",
        "form-action 'self'",
        "frame-ancestors 'none'",
    ]
)


def content_security_policy(get_response: _Handler) -> _Handler:
    """Returns middleware that sets the Content-Security-Policy header on every reply."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.headers["Content-Security-Policy"] = _POLICY
        return response

    return middleware
