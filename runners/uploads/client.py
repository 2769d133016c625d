"""Talks to the site over HTTP."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import ssl
import urllib.error
import urllib.parse
import urllib.request
from typing import Any, Iterator, Mapping

from runners import __version__
from runners.errors import RunnerError

TIMEOUT_S = 60
# These blame the document, so sending it again can't help.
_REJECTIONS = (400, 409, 413)
_DEFAULT_PORTS = {"http": 80, "https": 443}
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


class UnavailableError(RunnerError):
    """The site could not take the upload now. The same one may work later."""

    def __init__(self, message: str, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class RefusedError(RunnerError):
    """The site itself, and not a proxy before it, answered with this status."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class RejectedError(RefusedError):
    """The site refused this document."""


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    # Following one would turn the POST into a GET, and could hand the token to another host.
    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def site_address(url: str) -> str:
    """Returns one spelling for all the URLs that must lead to the same site. Raises ValueError."""
    parts = urllib.parse.urlsplit(url.strip())
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} is not like http://127.0.0.1:8000")
    host = parts.hostname.rstrip(".")
    if host in _LOOPBACK_HOSTS:
        host = "127.0.0.1"
    elif ":" in host:
        host = f"[{host}]"
    port = "" if parts.port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{parts.port}"
    return f"{parts.scheme}://{host}{port}{parts.path.rstrip('/')}"


class Client:
    def __init__(self, url: str, token: str) -> None:
        self.url, self._token = url.strip().rstrip("/"), token.strip()
        try:
            self.address = site_address(url)
        except ValueError:
            raise RunnerError(
                f"PARETOBOARD_URL is {url!r}, not like http://127.0.0.1:8000"
            ) from None
        if not self._token:
            raise RunnerError(
                "PARETOBOARD_TOKEN is not set. Make one: paretoboard create_token NAME"
            )
        if not (self._token.isascii() and self._token.isprintable()):
            raise RunnerError("PARETOBOARD_TOKEN holds characters that no token has")
        parts = urllib.parse.urlsplit(self.url)
        is_local = parts.hostname in _LOOPBACK_HOSTS
        proxies = urllib.request.ProxyHandler({} if is_local else None)
        # Made once: reading the certificates for each heartbeat would take CPU from a timed run.
        context = ssl.create_default_context() if parts.scheme == "https" else None
        tls = urllib.request.HTTPSHandler(context=context)
        self._opener = urllib.request.build_opener(_NoRedirects, proxies, tls)
        # Once the site has been heard, an odd answer is a proxy's passing fault, not a wrong URL.
        self.was_heard = False

    @classmethod
    def from_environment(cls) -> Client | None:
        url = os.environ.get("PARETOBOARD_URL")
        return cls(url, os.environ.get("PARETOBOARD_TOKEN", "")) if url else None

    def check(self) -> str:
        """Says that the site answers and takes the token, or raises why not."""
        self.get("results/?page_size=1")
        return f"{self.url} answers, and accepts the token"

    def post_results(self, body: bytes) -> list[dict[str, Any]]:
        """Uploads one document or an array. Returns the site's `id` and `created` for each."""
        receipts: list[dict[str, Any]] = self.upload(body)["results"]
        return receipts

    def upload(self, body: bytes, public: bool = False) -> dict[str, Any]:
        """Uploads like `post_results`, and returns the site's whole reply.

        With `public`, the model names that are new to the site are published.
        """
        reply = self._call("results/?public=true" if public else "results/", body)
        if not reply["results"]:
            raise UnavailableError(f"{self.url} confirmed no result")
        return reply

    def get(self, route: str) -> dict[str, Any]:
        """Returns one page of a list, whose rows are under `results`."""
        return self._call(route)

    def post(self, route: str, fields: dict[str, Any], timeout_s: float = TIMEOUT_S) -> Any:
        """The answer's JSON object, which is empty if it had none."""
        with self.open(route, json.dumps(fields).encode(), timeout_s=timeout_s) as response:
            return self._read_object(response)

    def open(
        self,
        route: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        timeout_s: float = TIMEOUT_S,
    ) -> http.client.HTTPResponse:
        """Read the response within `reaching`."""
        request = urllib.request.Request(
            f"{self.url}/api/v1/{route}",
            data=body,
            headers={
                "Authorization": f"Token {self._token}",
                "Content-Type": "application/json",
                "User-Agent": f"paretoboard-runner/{__version__}",
                **(headers or {}),
            },
        )
        with self.reaching():
            response: http.client.HTTPResponse = self._opener.open(request, timeout=timeout_s)
        return response

    @contextlib.contextmanager
    def reaching(self) -> Iterator[None]:
        """Turns the network's errors into ours. A disk's would pass for the network's here."""
        try:
            yield
        except urllib.error.HTTPError as error:
            raise self._refusal(error) from None
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            cause = getattr(error, "reason", error)
            raise UnavailableError(f"Can't reach {self.url}: {cause}") from None

    def stranger(self) -> UnavailableError:
        """A proxy's sign-in page also answers 200, and must not count as the site's word."""
        return UnavailableError(f"{self.url} answered, but not as a Paretoboard site")

    def _read_object(self, response: http.client.HTTPResponse) -> dict[str, Any]:
        with self.reaching():
            return _json_object(response.read())

    def _call(self, route: str, body: bytes | None = None) -> dict[str, Any]:
        with self.open(route, body) as response:
            reply = self._read_object(response)
        if not isinstance(reply.get("results"), list):
            raise self.stranger()
        return reply

    def _refusal(self, error: urllib.error.HTTPError) -> RunnerError:
        with error:
            try:
                detail = _json_object(error.read()).get("detail")
            except (OSError, http.client.HTTPException):
                detail = None
        message = f"{self.url} answered {error.code}: {detail or error.reason}"
        if error.code in _REJECTIONS and detail:
            return RejectedError(message, error.code)
        if "Location" in error.headers:
            kind = UnavailableError if self.was_heard else RunnerError
            return kind(f"{message}. It redirects to {error.headers['Location']}")
        if error.code >= 500 or error.code in (408, 429) or (self.was_heard and not detail):
            retry_after = error.headers.get("Retry-After", "").strip()
            return UnavailableError(message, float(retry_after) if retry_after.isdecimal() else 0)
        return RefusedError(message, error.code) if detail else RunnerError(message)


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}
