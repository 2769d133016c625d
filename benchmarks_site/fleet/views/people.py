"""The People page and its actions."""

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
from benchmarks_site.core.http import posted, site_url
from benchmarks_site.fleet import people as changes
from benchmarks_site.fleet.models import Token
from benchmarks_site.fleet.people import give_role, roles_to_give
from benchmarks_site.fleet.roles import Role, account_of, needs
from benchmarks_site.fleet.tokens import active_tokens
from benchmarks_site.fleet.views.sign_in import invitation_path
from benchmarks_site.submissions.repeats import keep_for_repeats


class NewPersonForm(forms.ModelForm[User]):
    role = forms.ChoiceField(
        help_text="A member reads private models, uploads and queues sweeps. Staff also manage "
        "people, tokens, prices and reviews. An admin also has all of Django’s admin."
    )

    class Meta:
        model = User
        fields = ["username"]
        field_classes = {"username": UsernameField}
        help_texts = {"username": "Letters, digits and @ . + - _ only."}

    def __init__(self, actor: User, data: Any) -> None:
        super().__init__(data)
        field: Any = self.fields["role"]
        field.choices = [(role.value, role.label) for role in roles_to_give(actor)]

    def clean_username(self) -> str:
        username: str = self.cleaned_data["username"]
        if same := User.objects.filter(username__iexact=username).first():
            advice = "" if same.is_active else " It was removed, and can be restored."
            raise forms.ValidationError(f"There is already an account {same.username}.{advice}")
        return username

    def save(self, commit: bool = True) -> User:
        give_role(self.instance, self.cleaned_data["role"])
        self.instance.set_unusable_password()
        return super().save(commit)


class AssignmentForm(forms.Form):
    person = forms.ModelChoiceField(User.objects.all())


def _staff_action(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Keeps a view for staff, and shows a refusal on the People page."""

    @needs(Role.STAFF)
    @wraps(view)
    def action(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        try:
            return view(request, **kwargs)
        except changes.ChangeRefusedError as refusal:
            messages.error(request, str(refusal))
            return redirect("people")

    return action


def _done(request: HttpRequest, message: str) -> HttpResponse:
    messages.info(request, message)
    return redirect("people")


@needs(Role.STAFF)
def people(request: HttpRequest) -> HttpResponse:
    actor = account_of(request)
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
                "role": changes.account_role(account),
                "may_manage": changes.reason_not_to_manage(actor, account) is None,
                "tokens": tokens_by_person.get(account.pk, []),
            }
            for account in accounts
        ],
        "unassigned": tokens_by_person.get(None, []),
        "active_accounts": [account for account in accounts if account.is_active],
        "roles": changes.roles_to_give(actor),
    }
    return render(request, "fleet/people/page.html", context)


def _show_link(request: HttpRequest, person: User) -> HttpResponse:
    context = {"person": person, "link": site_url(request) + invitation_path(person)}
    return keep_for_repeats(render(request, "fleet/people/link.html", context))


@needs(Role.STAFF)
def add_person(request: HttpRequest) -> HttpResponse:
    form = NewPersonForm(account_of(request), posted(request))
    if form.is_bound:
        with exclusive_transaction():
            if form.is_valid():
                return _show_link(request, form.save())
    return render(
        request, "fleet/people/new.html", {"form": form}, status=400 if form.errors else 200
    )


@require_POST
@_staff_action
def password_link(request: HttpRequest, person_id: int) -> HttpResponse:
    person = get_object_or_404(User, pk=person_id)
    changes.check_password_link(account_of(request), person)
    return _show_link(request, person)


@require_POST
@_staff_action
def change_role(request: HttpRequest, person_id: int) -> HttpResponse:
    person = get_object_or_404(User, pk=person_id)
    had_staff_tokens = active_tokens().filter(person=person, is_staff=True).exists()
    changes.change_role(account_of(request), person, request.POST.get("role", ""))
    revoked = " Their staff tokens are revoked." if had_staff_tokens and not person.is_staff else ""
    return _done(request, f"The role of {person} is now {changes.account_role(person)}.{revoked}")


@_staff_action
def remove_person(request: HttpRequest, person_id: int) -> HttpResponse:
    actor, person = account_of(request), get_object_or_404(User, pk=person_id)
    tokens = active_tokens().filter(person=person).select_related("owner")
    if request.method == "POST":
        ticked = request.POST.getlist("take_over")
        changes.remove_person(actor, person, [t.prefix for t in tokens if t.prefix in ticked])
        return _done(request, f"{person} is removed. Their sessions, links and tokens have ended.")
    if reason := changes.reason_not_to_manage(actor, person):
        raise changes.ChangeRefusedError(reason)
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
    changes.restore_person(account_of(request), person)
    return _done(request, f"{person} can sign in again. Their old tokens stay revoked.")


@require_POST
@_staff_action
def revoke_token(request: HttpRequest, prefix: str) -> HttpResponse:
    token = get_object_or_404(Token, prefix=prefix)
    Token.objects.filter(pk=token.pk).update(revoked=True)
    return _done(request, f"The token {prefix} of {token.owner} is revoked. Its results stay.")


@require_POST
@_staff_action
def assign_token(request: HttpRequest, prefix: str) -> HttpResponse:
    token, form = get_object_or_404(Token, prefix=prefix), AssignmentForm(request.POST)
    if not form.is_valid():
        raise changes.ChangeRefusedError("Choose a person from the list.")
    person = form.cleaned_data["person"]
    changes.assign_token(token, person)
    return _done(request, f"The token {prefix} of {token.owner} now belongs to {person}.")
