"""Ends a person's access when their account is deactivated, demoted or deleted.

These are signal receivers, so the People page, the admin and scripts all get the same effect.
"""

from collections.abc import Collection
from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import transaction
from django.utils import timezone

from benchmarks_site.fleet.models import AccessCutoff, Token


def _end_sessions_and_tokens(person: User) -> None:
    # Django has no index from an account to its sessions.
    for session in list(Session.objects.all()):
        if session.get_decoded().get(SESSION_KEY) == str(person.pk):
            session.delete()
    Token.objects.filter(person=person).update(revoked=True)


def before_saving(instance: User, update_fields: Collection[str] | None, **signal: Any) -> None:
    if update_fields is not None and not {"is_active", "is_staff"} & set(update_fields):
        return
    stored = User.objects.filter(pk=instance.pk).first()
    if stored is None:
        return
    # A change in either direction counts, because an account may have been switched off without
    # this signal: by an earlier release, or by a bulk update.
    with transaction.atomic():
        if stored.is_active != instance.is_active:
            _end_sessions_and_tokens(instance)
            AccessCutoff.objects.update_or_create(person=stored, defaults={"at": timezone.now()})
        if stored.is_staff != instance.is_staff:
            Token.objects.filter(person=stored, is_staff=True).update(revoked=True)


def before_deleting(instance: User, **signal: Any) -> None:
    _end_sessions_and_tokens(instance)
