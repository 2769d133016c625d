"""Signs people in with a password or a one-time link, and changes passwords.

The demo's link signs in at once, and an invitation link first asks for a new password.
"""

from typing import Any

from django.contrib.auth import login
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm, SetPasswordForm
from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.contrib.auth.views import LoginView, PasswordChangeView
from django.contrib.messages.views import SuccessMessageMixin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse, reverse_lazy
from django.views.decorators.cache import never_cache

from benchmarks_site.core.http import submitted_data
from benchmarks_site.fleet.models import AccessCutoff
from benchmarks_site.fleet.roles import Role, require_role
from benchmarks_site.submissions import expiry


class SignInView(LoginView):
    """Signs in with a password, and resumes a form that was sent after a sign-in had expired."""

    template_name = "fleet/sign_in.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(held_form=expiry.posted_held_form(self.request), **kwargs)

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        response = super().form_valid(form)
        return (
            redirect("resume-form") if expiry.move_held_form_to_session(self.request) else response
        )


@require_role(Role.MEMBER)
def resume_form(request: HttpRequest) -> HttpResponse:
    """Offers the form that was sent after the sign-in had expired."""
    form = expiry.held_form_in_session(request)
    return render(request, "submissions/resume.html", form) if form else redirect("home")


class ChangePasswordView(SuccessMessageMixin[Any], PasswordChangeView):
    template_name = "fleet/password.html"
    success_url = reverse_lazy("home")
    success_message = "Your password is changed, and your other browsers are signed out."

    def get_form_class(self) -> type[Any]:
        assert isinstance(self.request.user, User)
        # Someone who signed in by a one-time link has no old password to give.
        return PasswordChangeForm if self.request.user.has_usable_password() else SetPasswordForm


class _SignInKeys(PasswordResetTokenGenerator):
    """Makes and checks the keys in one-time sign-in links."""

    key_salt = "benchmarks_site.sign_in"

    def _make_hash_value(self, user: User, timestamp: int) -> str:
        cutoff = AccessCutoff.objects.filter(person=user).values_list("at", flat=True).first()
        # Signing in changes last_login, which invalidates the key. Django's own hash leaves out
        # its microseconds, so it would miss a sign-in within the same second.
        return f"{super()._make_hash_value(user, timestamp)}{user.last_login}{cutoff or ''}"


class _InvitationKeys(_SignInKeys):
    """Makes and checks the keys in links that ask for a new password."""

    key_salt = "benchmarks_site.invitation"

    def _make_hash_value(self, user: User, timestamp: int) -> str:
        # Whoever made the link has seen it, and must not gain from a later promotion.
        return f"{super()._make_hash_value(user, timestamp)}{user.is_staff}{user.is_superuser}"


def sign_in_path(user: User) -> str:
    """Returns the path of a one-time link that signs this user in."""
    return reverse("sign-in", args=[user.pk, _SignInKeys().make_token(user)])


def invitation_path(user: User) -> str:
    """Returns the path of a one-time link where this user chooses a password."""
    return reverse("sign-in", args=[user.pk, _InvitationKeys().make_token(user)])


def _choose_password(request: HttpRequest, user: User) -> HttpResponse:
    """Asks an invited user for a password, and then signs them in.

    Only submitting the form uses up the link, so a chat program's preview of it does no harm.
    """
    form = SetPasswordForm(user, submitted_data(request))
    if not form.is_valid():
        return render(request, "fleet/invitation.html", {"form": form, "invited": user})
    # Saving every field could undo a removal that happened in the meantime.
    form.save(commit=False).save(update_fields=["password"])
    login(request, user)
    return redirect("home")


@never_cache
def sign_in_by_link(request: HttpRequest, user_id: int, key: str) -> HttpResponse:
    """Follows a one-time link of either kind, or explains that it no longer works."""
    user = User.objects.filter(pk=user_id, is_active=True).first()
    if user is not None and _InvitationKeys().check_token(user, key):
        return _choose_password(request, user)
    if user is not None and _SignInKeys().check_token(user, key):
        login(request, user)
    elif user is None or request.user != user:
        return render(request, "fleet/expired_link.html", status=403)
    return redirect("home")
