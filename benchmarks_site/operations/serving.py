"""Runs the site on Waitress."""

import argparse
import errno
import ipaddress
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Thread

from django.conf import settings
from django.core.management import CommandError
from django.core.wsgi import get_wsgi_application
from waitress.server import create_server

from benchmarks_site.background.inside import start_background_threads

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def add_port_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=_port, default=DEFAULT_PORT, help="default: %(default)s; 0 takes a free one"
    )


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CommandError(
                f"Port {port} is already in use. Stop what is using it, or choose another with "
                f'--port {port + 1} (through make: ARGS="--port {port + 1}").'
            ) from None
        raise CommandError(f"Can't listen on {host}, port {port}: {error.strerror}") from None


@contextmanager
def serving(listener: socket.socket) -> Iterator[tuple[str, Callable[[], None]]]:
    """Yields the site's address, and a function that waits for Ctrl-C or SIGTERM."""
    host, port = listener.getsockname()[:2]
    in_url = f"[{host}]" if ":" in host else host
    if "PARETOBOARD_ALLOWED_HOSTS" not in os.environ:
        # Off loopback, devices will come by names that we can't know.
        settings.ALLOWED_HOSTS.append(in_url if ipaddress.ip_address(host).is_loopback else "*")
    server = create_server(
        get_wsgi_application(),
        sockets=[listener],
        threads=8,
        # Bodies somewhat over our limit get the API's own answer, and far larger ones Waitress's.
        max_request_body_size=8 * settings.MAX_UPLOAD_BYTES,
    )
    if not settings.CELERY_BROKER_URL:
        start_background_threads()
    thread = Thread(target=server.run, daemon=True)
    thread.start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield f"http://{in_url}:{port}", thread.join
