"""Opens the data folder, and reads the environment variables that the settings come from.

A value that can't be read stops the site, because a guess could leave it open to everyone.
"""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from runners.home import user_data_folder

_DEFAULT_PORTS = {"http": 80, "https": 443}


def open_home() -> tuple[Path, str]:
    """Returns the folder and its secret key, making both on first use."""
    home = user_data_folder("PARETOBOARD_HOME", "paretoboard")
    key_path = home / "secret_key"
    try:
        home.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not key_path.exists():
            # Linked into place whole, so that processes starting together get the same key.
            with tempfile.NamedTemporaryFile("w", dir=home) as draft, suppress(FileExistsError):
                draft.write(secrets.token_urlsafe(50))
                draft.flush()
                key_path.hardlink_to(draft.name)
        return home, key_path.read_text().strip()
    except OSError as error:
        raise SystemExit(
            f"error: can't use {home} as the data folder ({error.strerror}). "
            "Set PARETOBOARD_HOME to a folder that you can write to."
        ) from None


def split_public_url(url: str) -> tuple[str, str, str]:
    """The scheme, the host, and the host with its port, as a browser would send them."""
    try:
        parts = urlsplit(url)
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
            raise ValueError
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        is_usual_port = parts.port in (None, _DEFAULT_PORTS[parts.scheme])
    except ValueError:
        raise SystemExit(
            f"error: PARETOBOARD_PUBLIC_URL is {url!r}, not like https://bench.example.org"
        ) from None
    return parts.scheme, host, host if is_usual_port else f"{host}:{parts.port}"


def read_switch(name: str) -> bool:
    text = os.environ.get(name, "").strip().lower()
    if text not in ("1", "true", "yes", "on", "0", "false", "no", "off", ""):
        raise SystemExit(f"error: {name} is {text!r}, not 1 or 0")
    return text in ("1", "true", "yes", "on")


def read_count(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip() or str(default)
    if not (text.isdecimal() and len(text) < 10):
        raise SystemExit(f"error: {name} is {text!r}, not a whole number from 0 to 999999999")
    return int(text)


def read_price_sources(name: str) -> dict[str, str | None]:
    """Reads entries such as `gcp=https://mirror/pricing.yml azure=off`. Off becomes None."""
    sources: dict[str, str | None] = {}
    for entry in re.split(r"[\s,]+(?=[\w-]+=)|\s+", os.environ.get(name, "").strip()):
        source, _, address = entry.partition("=")
        if source and address == "off":
            sources[source] = None
        elif source not in ("", "all") and re.fullmatch(r"https?://[\w.:\[\]-]+(/.*)?", address):
            sources[source] = address
        elif entry:
            raise SystemExit(f"error: {name} must have entries like gcp=https://… or gcp=off")
    return sources
