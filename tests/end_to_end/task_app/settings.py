"""These are the real settings, with this app added."""

from benchmarks_site.settings import *  # noqa: F403
from benchmarks_site.settings import INSTALLED_APPS

INSTALLED_APPS.append("tests.end_to_end.task_app")
