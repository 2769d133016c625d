"""An import's chore, and the clearing away of old imports."""

import logging
import shutil
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import msgspec
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from benchmarks_site.core import task_leases
from benchmarks_site.core.celery_app import periodic, slow
from benchmarks_site.core.models import Chore
from benchmarks_site.core.outages import outage_of
from benchmarks_site.core.task_leases import Finish
from benchmarks_site.imports.answers import Asked
from benchmarks_site.imports.models import FOLDER_PREFIX, Import
from benchmarks_site.imports.pipeline import Sender, import_files
from benchmarks_site.imports.report import Problem, Report, progress_writer
from benchmarks_site.imports.uploads import files_of

LIFETIME = timedelta(days=1)
_MAX_NOTICES = 200
# An empty file in the import's folder, so that it outlasts a worker that is killed.
_PARTLY_STORED = "partly-stored"

log = logging.getLogger(__name__)


def asked_of(sent: Import) -> Asked:
    return msgspec.json.decode(sent.asked, type=Asked)


def _record(sent: Import, report: Report) -> None:
    if (more := len(report.notices) - _MAX_NOTICES) > 0:
        report.notices[_MAX_NOTICES:] = [f"There are {more:,} more notices."]
    state = Chore.State.FAILED if report.problem else Chore.State.READY
    Import.objects.filter(pk=sent.pk).update(state=state, report=msgspec.json.encode(report))
    if not (sent.is_from_page and (sent.is_dry_run or report.problem)):
        transaction.on_commit(partial(shutil.rmtree, sent.folder, ignore_errors=True))


def _record_first(sent: Import, report: Report) -> None:
    """With the results, as a lease can lapse while SQLite is held. A repeat must not replace it."""
    if Import.objects.filter(pk=sent.pk, state=Chore.State.PENDING).exists():
        _record(sent, report)


def fail(sent: Import, reason: str) -> None:
    is_partly_stored = (sent.folder / _PARTLY_STORED).exists()
    _record(sent, Report(Problem(reason.rstrip("."), "site", is_partly_stored=is_partly_stored)))


def work(sent: Import, scratch: Path) -> Finish:
    if not sent.folder.is_dir():
        return partial(fail, sent, "The site no longer has the files. Send them again.")
    try:
        report = import_files(
            files_of(sent),
            asked_of(sent),
            Sender(sent.sender, may_add_prices=sent.is_by_staff),
            dry_run=sent.is_dry_run,
            progress=progress_writer(sent.folder),
            on_stored=partial(_record_first, sent),
            on_part_stored=(sent.folder / _PARTLY_STORED).touch,
        )
    except OSError:
        raise
    except Exception as error:
        if outage_of(error):
            # The import stays pending, and is tried again when its lease has lapsed.
            raise
        log.exception("%s failed", sent)
        reason = f"The site met an error of its own ({type(error).__name__}). See its log."
        return partial(fail, sent, reason)
    return partial(_record, sent, report)


def delete_old() -> None:
    """Their results and originals stay."""
    old = Import.objects.filter(asked_at__lt=timezone.now() - LIFETIME)
    old.exclude(state=Chore.State.PENDING).delete()
    in_use = {sent.folder for sent in Import.objects.only("uuid")}
    for folder in Path(settings.FILE_UPLOAD_TEMP_DIR or "").glob(f"{FOLDER_PREFIX}*"):
        with suppress(FileNotFoundError):
            # A folder is filled before its row is saved.
            if folder not in in_use and time.time() - folder.stat().st_mtime > 3600:
                shutil.rmtree(folder)


@slow
def run_import(pk: int) -> None:
    task_leases.do(Import, pk, work, fail)


@periodic(every_s=3)
def send_imports() -> None:
    task_leases.send_waiting(Import, run_import)


@periodic(every_s=600)
def delete_old_imports() -> None:
    delete_old()
