from benchmarks_site.background.app import periodic, slow
from benchmarks_site.imports import working
from benchmarks_site.imports.models import Import
from benchmarks_site.jobs import chores


@slow
def run_import(pk: int) -> None:
    chores.do(Import, pk, working.work, working.fail)


@periodic(every_s=3)
def send_imports() -> None:
    chores.send_waiting(Import, run_import)


@periodic(every_s=600)
def delete_old_imports() -> None:
    working.delete_old()
