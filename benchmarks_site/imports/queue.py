"""Starts imports, and finds them again for those who may see them."""

import shutil
from pathlib import Path
from uuid import UUID
from zipfile import BadZipFile, ZipFile

import msgspec
from django.http import HttpRequest
from django.utils import timezone

from benchmarks_site.core.celery_app import send
from benchmarks_site.core.models import Chore
from benchmarks_site.fleet.models import Owner, Token
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.imports import tasks
from benchmarks_site.imports.answers import Asked
from benchmarks_site.imports.chart_links import as_of_now
from benchmarks_site.imports.models import Import
from benchmarks_site.imports.report import Report, forget_progress
from benchmarks_site.imports.uploads import files_of

SMALL_BYTES, SMALL_FILES = 2**20, 200


def _kind_and_name(request: HttpRequest) -> tuple[str, str]:
    token = getattr(request, "auth", None)
    if isinstance(token, Token):
        return token.owner.kind, token.owner.name
    return Owner.Kind.ACCOUNT, request.user.get_username()


def is_sender(request: HttpRequest, sent: Import) -> bool:
    return _kind_and_name(request) == (sent.sender.kind, sent.sender.name)


def find_import(request: HttpRequest, import_id: UUID) -> Import | None:
    role = role_of(request)
    sent = Import.objects.select_related("sender").filter(uuid=import_id).first()
    may_see = sent and role.sees_private and (role == Role.STAFF or is_sender(request, sent))
    return sent if may_see else None


def report_of(sent: Import) -> Report | None:
    if sent.state == Chore.State.PENDING or sent.report is None:
        return None
    report = msgspec.json.decode(sent.report, type=Report)
    return as_of_now(report) if sent.is_stored else report


def _unpacked_bytes(path: Path) -> int:
    try:
        with ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    except (BadZipFile, ValueError, NotImplementedError, OSError):
        return path.stat().st_size


def _is_small(sent: Import) -> bool:
    paths = [file.path for file in files_of(sent) if file.path.exists()]
    if len(paths) > SMALL_FILES or sum(path.stat().st_size for path in paths) > SMALL_BYTES:
        return False
    return sum(map(_unpacked_bytes, paths)) <= SMALL_BYTES


def _run(sent: Import) -> None:
    """Small files are read at once: the worker may be minutes into a model's conversion."""
    if _is_small(sent):
        tasks.run_import(sent.pk)
    else:
        send(tasks.run_import, sent.pk)
    sent.refresh_from_db()


def start(sent: Import, request: HttpRequest, asked: Asked) -> None:
    """Of a new import, once its files have been received."""
    kind, name = _kind_and_name(request)
    sent.sender = Owner.objects.get_or_create(kind=kind, name=name)[0]
    sent.is_by_staff = role_of(request) == Role.STAFF
    sent.asked, sent.sent_at = msgspec.json.encode(asked), timezone.now()
    sent.save()
    _run(sent)


def start_again(sent: Import, request: HttpRequest, asked: Asked, *, dry_run: bool) -> None:
    """Does nothing if it has moved on since it was fetched, as after a second click."""
    if sent.state == Chore.State.PENDING or sent.is_stored:
        return
    forget_progress(sent.folder)
    now = timezone.now()
    if Import.objects.filter(pk=sent.pk, asked_at=sent.asked_at).update(
        asked=msgspec.json.encode(asked),
        is_dry_run=dry_run,
        is_by_staff=role_of(request) == Role.STAFF,
        state=Chore.State.PENDING,
        asked_at=now,
        sent_at=now,
        tries=0,
        taken_until=None,
    ):
        _run(sent)


def discard(sent: Import) -> None:
    idle = Import.objects.filter(pk=sent.pk, asked_at=sent.asked_at)
    if idle.exclude(state=Chore.State.PENDING).delete()[0]:
        shutil.rmtree(sent.folder, ignore_errors=True)
