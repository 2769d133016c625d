from benchmarks_site.core.celery_app import periodic
from benchmarks_site.results.merge import continue_merge, merges_in_progress

# A merge is worked off in turns, so that other quick tasks get the worker too.
_TURN_S = 2


@periodic(every_s=5)
def continue_merges() -> None:
    if merge := merges_in_progress().first():
        continue_merge(merge, _TURN_S)
