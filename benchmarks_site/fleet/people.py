"""Changes people's roles and access, under rules that always leave the site with an admin.

Signal receivers end the sessions, links and tokens of an account that is deactivated, demoted or
deleted. So the People page, the admin and scripts all have the same effect.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import models, transaction
from django.utils import timezone

from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.fleet.models import AccessCutoff, Token
from benchmarks_site.fleet.tokens import (
    active_tokens,
    check_person,
)


class AccountRole(models.TextChoices):
    """The roles that staff can give to an account."""

    MEMBER = "member"
    STAFF = "staff"
    # Django calls this a superuser.
    ADMIN = "admin"


class ChangeRefusedError(Exception):
    """A change to a person or token is not allowed, and was not made. The message says why."""


def account_role(person: User) -> AccountRole:
    if person.is_superuser:
        return AccountRole.ADMIN
    return AccountRole.STAFF if person.is_staff else AccountRole.MEMBER


def assignable_roles(actor: User) -> list[AccountRole]:
    """Returns the roles that this user may give. Only an admin can make another admin."""
    return [role for role in AccountRole if actor.is_superuser or role != AccountRole.ADMIN]


def reason_cannot_manage(actor: User, person: User) -> str | None:
    """Returns why `actor` may not change this person's access, or None if they may.

    These rules protect the last admin, because only another admin can remove or demote one.
    """
    if not (actor.is_active and actor.is_staff):
        return "You are no longer staff."
    if person == actor:
        return "You can’t change your own access, so that the site always keeps someone to run it."
    if person.is_superuser and not actor.is_superuser:
        return "Only an admin can change an admin’s access."
    return None


@contextmanager
def _lock_and_authorize(actor: User, person: User) -> Iterator[None]:
    """Takes the write lock, reloads both accounts, and checks that `actor` may manage `person`.

    Without the lock, two admins could remove each other at the same moment.
    """
    with exclusive_transaction():
        try:
            actor.refresh_from_db()
            person.refresh_from_db()
        except User.DoesNotExist:
            raise ChangeRefusedError("The account has been deleted.") from None
        if reason := reason_cannot_manage(actor, person):
            raise ChangeRefusedError(reason)
        yield


def set_role_flags(person: User, role: str) -> None:
    """Sets the account's flags for a role, without saving them or checking permissions."""
    person.is_staff, person.is_superuser = role != AccountRole.MEMBER, role == AccountRole.ADMIN


def change_role(actor: User, person: User, role: str) -> None:
    with _lock_and_authorize(actor, person):
        if role not in assignable_roles(actor):
            raise ChangeRefusedError("That is not a role that you can give.")
        set_role_flags(person, role)
        person.save(update_fields=["is_staff", "is_superuser"])


def remove_person(actor: User, person: User, prefixes_to_take_over: Collection[str]) -> None:
    """Deactivates an account, after moving the listed tokens to `actor`.

    A staff token is never moved, because the removed person may have kept a copy of it.
    """
    with _lock_and_authorize(actor, person):
        taken_over = active_tokens().filter(person=person, prefix__in=prefixes_to_take_over)
        taken_over.filter(is_staff=False).update(person=actor)
        person.is_active = False
        person.save(update_fields=["is_active"])


def restore_person(actor: User, person: User) -> None:
    """Reactivates a removed account. Its old tokens stay revoked."""
    with _lock_and_authorize(actor, person):
        person.is_active = True
        person.save(update_fields=["is_active"])


def check_password_link(actor: User, person: User) -> None:
    """Raises ChangeRefusedError unless `actor` may make a password link for this person.

    Whoever has the link can sign in as that person, so it must give the actor no new rights.
    """
    with _lock_and_authorize(actor, person):
        if not person.is_active:
            raise ChangeRefusedError(f"{person.username} has been removed.")
        if not actor.has_perms(person.get_all_permissions()):
            raise ChangeRefusedError(f"{person.username} has permissions that you lack.")


def assign_token(token: Token, person: User) -> None:
    """Gives a token that belongs to no one to a person."""
    with exclusive_transaction():
        person.refresh_from_db()
        try:
            check_person(token, person)
        except ValueError as error:
            raise ChangeRefusedError(str(error)) from None
        if not Token.objects.filter(pk=token.pk, person=None).update(person=person):
            raise ChangeRefusedError("That token already belongs to someone.")


def _end_sessions_and_tokens(person: User) -> None:
    # Django has no index from an account to its sessions.
    for session in list(Session.objects.all()):
        if session.get_decoded().get(SESSION_KEY) == str(person.pk):
            session.delete()
    Token.objects.filter(person=person).update(revoked=True)


def end_access_on_change(
    instance: User, update_fields: Collection[str] | None, **signal: Any
) -> None:
    """Ends the access that an account is about to lose, as a `pre_save` receiver."""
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


def end_access_on_delete(instance: User, **signal: Any) -> None:
    """Ends an account's sessions and tokens, as a `pre_delete` receiver."""
    _end_sessions_and_tokens(instance)
