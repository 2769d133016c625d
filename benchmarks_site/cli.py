"""`paretoboard`: Django's command line, with our settings."""

import gc
import os
import sys

from django.core.management import execute_from_command_line

from runners import __version__


def main() -> None:
    # At the usual 700, collecting takes a fifth of each start, and finds next to nothing.
    gc.set_threshold(50_000)
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "benchmarks_site.settings")
    if sys.argv[1:] in (["--version"], ["version"]):
        print(__version__)
    else:
        execute_from_command_line()
