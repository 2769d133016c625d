from benchmarks_site.background.app import periodic, slow
from benchmarks_site.jobs import chores
from benchmarks_site.snapshots import building
from benchmarks_site.snapshots.models import Snapshot


@slow
def build_bundle(pk: int) -> None:
    chores.do(Snapshot, pk, building.build, building.fail)


@periodic(every_s=3)
def send_bundles() -> None:
    chores.send_waiting(Snapshot, build_bundle)


@periodic(every_s=600)
def retry_bundles() -> None:
    building.retry_failed()
