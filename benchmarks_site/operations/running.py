"""What the commands that run until they are stopped have in common."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.core.management import CommandError


@contextmanager
def until_stopped() -> Iterator[None]:
    """Ctrl-C and SIGTERM both end the block quietly."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        yield


def require_broker() -> None:
    if not settings.CELERY_BROKER_URL:
        raise CommandError(
            "CELERY_BROKER_URL is not set. Set it to the same address as for `serve`, such as "
            "redis://127.0.0.1:6379/0. With no broker, `serve` does this work itself."
        )
    if not settings.CELERY_BROKER_URL.startswith(("redis", "sentinel", "amqp")):
        raise CommandError(
            "CELERY_BROKER_URL is not a broker's address, such as redis://127.0.0.1:6379/0."
        )
