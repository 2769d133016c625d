from benchmarks_site.background.app import periodic, slow
from benchmarks_site.jobs import chores, leases, preparing, storage
from benchmarks_site.jobs.models import ModelFile, Workload


@slow
def inspect_file(pk: int) -> None:
    chores.do(ModelFile, pk, preparing.inspect_file, preparing.refuse_file)


@slow
def prepare_workload(pk: int) -> None:
    # Someone is waiting for an upload's verdict, and its own message may be behind a whole sweep's.
    for file_id in chores.waiting_ids(ModelFile):
        inspect_file(file_id)
    chores.do(Workload, pk, preparing.prepare_workload, preparing.fail_workload)


@periodic(every_s=3)
def send_chores() -> None:
    chores.send_waiting(ModelFile, inspect_file)
    chores.send_waiting(Workload, prepare_workload)


@periodic(every_s=3)
def expire_leases() -> None:
    leases.expire()


@periodic(every_s=600)
def delete_leftovers() -> None:
    preparing.drop_idle_workloads()
    storage.delete_unused()
    chores.delete_abandoned_folders()
