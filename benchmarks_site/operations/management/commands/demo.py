"""Defines `paretoboard demo`, which serves the site and puts this machine on its chart."""

import argparse
import os
import platform
import webbrowser
from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError, CommandParser

from benchmarks_site.catalog.models import validate_figure
from benchmarks_site.core.formatting import usd
from benchmarks_site.fleet.views.sign_in import sign_in_path
from benchmarks_site.operations.backups.site_lock import block_restores_until_exit
from benchmarks_site.operations.demo import (
    get_demo_admin,
    measure_this_machine,
    price_this_machine,
    was_disturbed,
)
from benchmarks_site.operations.server import DEFAULT_HOST, add_port_argument, listen, serving
from benchmarks_site.operations.setup import prepare_database
from runners.devices.cpu import detect_cpu
from runners.devices.discovery import find_devices
from runners.worker.runtimes import DEFAULT_RUNTIME, RUNTIMES


def _parse_price(text: str) -> float:
    try:
        validate_figure(float(text))
    except (ValueError, ValidationError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a price above zero") from None
    return float(text)


def _has_display() -> bool:
    # Without a display, Python would start a text browser in this terminal.
    return platform.system() != "Linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ))


class Command(BaseCommand):
    help = "Serves the site, times ResNet-50 on this machine, uploads, and keeps serving."

    def add_arguments(self, parser: CommandParser) -> None:
        add_port_argument(parser)
        parser.add_argument("--no-browser", action="store_true", help="don't open the chart")
        parser.add_argument(
            "--usd-per-hour",
            type=_parse_price,
            metavar="USD",
            help="what this machine costs (default: assumed, as a cloud VM with as many vCPUs)",
        )

    def print_now(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()

    def handle(self, *args: Any, **options: Any) -> None:
        runtime = RUNTIMES[DEFAULT_RUNTIME]
        if runtime.module and find_spec(runtime.module) is None:
            raise CommandError(
                f"The demo needs {runtime.title}: install Paretoboard with the cpu extra."
            )
        listener = listen(DEFAULT_HOST, options["port"])
        block_restores_until_exit()
        prepare_database()
        device = find_devices()[0]
        quote = price_this_machine(detect_cpu(), options["usd_per_hour"], device)
        with serving(listener) as (url, wait):
            self.print_now(
                f"Paretoboard is at {url}/\n"
                f"Sign in as admin (works once): {url}{sign_in_path(get_demo_admin())}\n"
                f"Its data is in {settings.HOME}\n\n"
                f"Timing ResNet-50 on this machine: {device.hardware_name}"
            )
            if quote is not None:
                basis = (
                    "an assumption; set yours with --usd-per-hour"
                    if quote.assumed
                    else quote.source
                )
                self.print_now(f"It is priced at {usd(quote.usd)} an hour ({basis}).")
            if measure_this_machine(url):
                self.print_now(f"\nThis machine is on the chart: {url}/ (Ctrl-C stops the site)")
                if was_disturbed():
                    self.print_now(
                        "Other programs disturbed its timing. Run the demo again when it is idle."
                    )
            else:
                self.print_now(f"\nThe measurement failed (see above). The site is still at {url}/")
            # Each link works only once, and the first may have been used.
            sign_in_url = f"{url}{sign_in_path(get_demo_admin())}"
            self.print_now(f"Your own models are private. To see them, sign in: {sign_in_url}")
            # The browser opens last, because starting it would disturb the timing.
            if not options["no_browser"] and _has_display():
                webbrowser.open(sign_in_url)
            wait()
