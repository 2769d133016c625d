"""Finishes hardware merges in the background."""

from benchmarks_site.core.celery_app import periodic_task
from benchmarks_site.results.merge import continue_merge, merges_in_progress

# A merge runs for only this long at a time, so that other quick tasks get the worker too.
_TIME_SLICE_S = 2


@periodic_task(every_s=5)
def continue_merges() -> None:
    if merge := merges_in_progress().first():
        continue_merge(merge, _TIME_SLICE_S)
