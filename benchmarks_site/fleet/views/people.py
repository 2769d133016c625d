"""Shows the People page, and handles its actions on accounts and tokens."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.auth.forms import UsernameField
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.grouping import group_by
from benchmarks_site.core.http import site_url, submitted_data
from benchmarks_site.fleet import people
from benchmarks_site.fleet.models import Token
from benchmarks_site.fleet.roles import Role, require_role, signed_in_user
from benchmarks_site.fleet.tokens import active_tokens
from benchmarks_site.fleet.views.sign_in import invitation_path
from benchmarks_site.submissions.repeats import keep_for_repeats


class _NewPersonForm(forms.ModelForm[User]):
    role = forms.ChoiceField(
        help_text="A member can see private models, upload models and queue sweeps. Staff also "
        "manage people, tokens, prices and reviews. An admin can also use all of Django’s admin."
    )

    class Meta:
        model = User
        fields = ["username"]
        field_classes = {"username": UsernameField}
        help_texts = {"username": "Letters, digits and @ . + - _ only."}

    def __init__(self, actor: User, data: Any) -> None:
        super().__init__(data)
        field: Any = self.fields["role"]
        field.choices = [(role.value, role.label) for role in people.assignable_roles(actor)]

    def clean_username(self) -> str:
        username: str = self.cleaned_data["username"]
        if existing := User.objects.filter(username__iexact=username).first():
            advice = "" if existing.is_active else " It was removed, and can be restored."
            raise forms.ValidationError(f"There is already an account {existing.username}.{advice}")
        return username

    def save(self, commit: bool = True) -> User:
        people.set_role_flags(self.instance, self.cleaned_data["role"])
        self.instance.set_unusable_password()
        return super().save(commit)


class _TokenAssignmentForm(forms.Form):
    person = forms.ModelChoiceField(User.objects.all())


def _staff_action(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Restricts a view to staff, and shows a refused change as an error on the People page."""

    @require_role(Role.STAFF)
    @wraps(view)
    def action(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        try:
            return view(request, **kwargs)
        except people.ChangeRefusedError as error:
            messages.error(request, str(error))
            return redirect("people")

    return action


def _confirm(request: HttpRequest, message: str) -> HttpResponse:
    """Redirects to the People page, with a message that confirms the change."""
    messages.info(request, message)
    return redirect("people")


@require_role(Role.STAFF)
def people_page(request: HttpRequest) -> HttpResponse:
    actor = signed_in_user(request)
    tokens = sorted(
        Token.objects.select_related("owner", "person").order_by("-created"),
        key=lambda token: token.state != Token.State.ACTIVE,
    )
    tokens_by_person = group_by(tokens, lambda token: token.person_id)
    accounts = list(User.objects.order_by("-is_active", "username"))
    context = {
        "people": [
            {
                "account": account,
                "role": people.account_role(account),
                "may_manage": people.reason_cannot_manage(actor, account) is None,
                "tokens": tokens_by_person.get(account.pk, []),
            }
            for account in accounts
        ],
        "unassigned": tokens_by_person.get(None, []),
        "active_accounts": [account for account in accounts if account.is_active],
        "roles": people.assignable_roles(actor),
    }
    return render(request, "fleet/people/page.html", context)


def _show_link(request: HttpRequest, person: User) -> HttpResponse:
    """Shows a one-time link with which the person can choose a password."""
    context = {"person": person, "link": site_url(request) + invitation_path(person)}
    return keep_for_repeats(render(request, "fleet/people/link.html", context))


@require_role(Role.STAFF)
def add_person(request: HttpRequest) -> HttpResponse:
    form = _NewPersonForm(signed_in_user(request), submitted_data(request))
    if form.is_bound:
        with exclusive_transaction():
            if form.is_valid():
                return _show_link(request, form.save())
    return render(
        request, "fleet/people/new.html", {"form": form}, status=400 if form.errors else 200
    )


@require_POST
@_staff_action
def make_password_link(request: HttpRequest, person_id: int) -> HttpResponse:
    person = get_object_or_404(User, pk=person_id)
    people.check_password_link(signed_in_user(request), person)
    return _show_link(request, person)


@require_POST
@_staff_action
def change_role(request: HttpRequest, person_id: int) -> HttpResponse:
    person = get_object_or_404(User, pk=person_id)
    had_staff_tokens = active_tokens().filter(person=person, is_staff=True).exists()
    people.change_role(signed_in_user(request), person, request.POST.get("role", ""))
    token_note = (
        " Their staff tokens are revoked." if had_staff_tokens and not person.is_staff else ""
    )
    return _confirm(
        request, f"The role of {person} is now {people.account_role(person)}.{token_note}"
    )


@_staff_action
def remove_person(request: HttpRequest, person_id: int) -> HttpResponse:
    """Asks for confirmation and lists the person's tokens, and removes the person on POST."""
    actor, person = signed_in_user(request), get_object_or_404(User, pk=person_id)
    tokens = active_tokens().filter(person=person).select_related("owner")
    if request.method == "POST":
        selected = request.POST.getlist("take_over")
        people.remove_person(
            actor, person, [token.prefix for token in tokens if token.prefix in selected]
        )
        return _confirm(
            request, f"{person} is removed. Their sessions, links and tokens have ended."
        )
    if reason := people.reason_cannot_manage(actor, person):
        raise people.ChangeRefusedError(reason)
    context = {
        "person": person,
        "staff_tokens": tokens.filter(is_staff=True),
        "runner_tokens": tokens.filter(is_staff=False).prefetch_related("owner__machines"),
    }
    return render(request, "fleet/people/remove.html", context)


@require_POST
@_staff_action
def restore_person(request: HttpRequest, person_id: int) -> HttpResponse:
    person = get_object_or_404(User, pk=person_id)
    people.restore_person(signed_in_user(request), person)
    return _confirm(request, f"{person} can sign in again. Their old tokens stay revoked.")


@require_POST
@_staff_action
def revoke_token(request: HttpRequest, prefix: str) -> HttpResponse:
    token = get_object_or_404(Token, prefix=prefix)
    Token.objects.filter(pk=token.pk).update(revoked=True)
    return _confirm(request, f"The token {prefix} of {token.owner} is revoked. Its results stay.")


@require_POST
@_staff_action
def assign_token(request: HttpRequest, prefix: str) -> HttpResponse:
    """Gives a token that belongs to no one to a person."""
    token, form = get_object_or_404(Token, prefix=prefix), _TokenAssignmentForm(request.POST)
    if not form.is_valid():
        raise people.ChangeRefusedError("Choose a person from the list.")
    person = form.cleaned_data["person"]
    people.assign_token(token, person)
    return _confirm(request, f"The token {prefix} of {token.owner} now belongs to {person}.")
