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
from benchmarks_site.operations.backups.site_lock import share_site_until_exit
from benchmarks_site.operations.demo import (
    demo_admin,
    measure_this_machine,
    price_this_machine,
    was_disturbed,
)
from benchmarks_site.operations.server import DEFAULT_HOST, add_port_argument, listen, serving
from benchmarks_site.operations.setup import prepare_database
from runners.devices.cpu import detect_cpu
from runners.devices.discovery import find_devices
from runners.worker.runtimes import DEFAULT_RUNTIME, RUNTIMES


def _price(text: str) -> float:
    try:
        validate_figure(float(text))
    except (ValueError, ValidationError):
        raise argparse.ArgumentTypeError(f"{text!r} is not a price above zero") from None
    return float(text)


def _has_screen() -> bool:
    # Without one, Python would start a text browser in this terminal.
    return platform.system() != "Linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ))


class Command(BaseCommand):
    help = "Serves the site, times ResNet-50 on this machine, uploads, and keeps serving."

    def add_arguments(self, parser: CommandParser) -> None:
        add_port_argument(parser)
        parser.add_argument("--no-browser", action="store_true", help="don't open the chart")
        parser.add_argument(
            "--usd-per-hour",
            type=_price,
            metavar="USD",
            help="what this machine costs (default: assumed, as a cloud VM with as many vCPUs)",
        )

    def say(self, text: str) -> None:
        self.stdout.write(text)
        self.stdout.flush()

    def handle(self, *args: Any, **options: Any) -> None:
        runtime = RUNTIMES[DEFAULT_RUNTIME]
        if runtime.module and find_spec(runtime.module) is None:
            raise CommandError(
                f"The demo needs {runtime.title}: install Paretoboard with the cpu extra."
            )
        listener = listen(DEFAULT_HOST, options["port"])
        share_site_until_exit()
        prepare_database()
        device = find_devices()[0]
        quote = price_this_machine(detect_cpu(), options["usd_per_hour"], device)
        with serving(listener) as (url, wait):
            self.say(
                f"Paretoboard is at {url}/\n"
                f"Sign in as admin (works once): {url}{sign_in_path(demo_admin())}\n"
                f"Its data is in {settings.HOME}\n\n"
                f"Timing ResNet-50 on this machine: {device.hardware_name}"
            )
            if quote is not None:
                how = (
                    "an assumption; set yours with --usd-per-hour"
                    if quote.assumed
                    else quote.source
                )
                self.say(f"It is priced at {usd(quote.usd)} an hour ({how}).")
            if measure_this_machine(url):
                self.say(f"\nThis machine is on the chart: {url}/ (Ctrl-C stops the site)")
                if was_disturbed():
                    self.say(
                        "Other work spoiled its timing. Run the demo again once that has ended."
                    )
            else:
                self.say(f"\nThe measurement failed, as said above. The site is still at {url}/")
            # A new link, because the first is spent if it has been used.
            sign_in_url = f"{url}{sign_in_path(demo_admin())}"
            self.say(f"Your own models are private. To see them, sign in: {sign_in_url}")
            # Only now, because a browser starting up would disturb the timing.
            if not options["no_browser"] and _has_screen():
                webbrowser.open(sign_in_url)
            wait()
