"""Signing in with a password, and changing it."""

from typing import Any

from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm, SetPasswordForm
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView, PasswordChangeView
from django.contrib.messages.views import SuccessMessageMixin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse_lazy

from benchmarks_site.fleet.roles import Role
from benchmarks_site.submissions import expiry
from benchmarks_site.web.access import needs


class SignIn(LoginView):
    template_name = "accounts/sign_in.html"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(held_form=expiry.held_form_in(self.request), **kwargs)

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        response = super().form_valid(form)
        return redirect("resume-form") if expiry.keep_held_form(self.request) else response


@needs(Role.MEMBER)
def resume_form(request: HttpRequest) -> HttpResponse:
    """Offers the form that was sent after the sign-in had expired."""
    form = expiry.kept_form(request)
    return render(request, "submissions/resume.html", form) if form else redirect("home")


class ChangePassword(SuccessMessageMixin[Any], PasswordChangeView):
    template_name = "accounts/password.html"
    success_url = reverse_lazy("home")
    success_message = "Your password is changed, and your other browsers are signed out."

    def get_form_class(self) -> type[Any]:
        assert isinstance(self.request.user, User)
        # Someone who came in by a one-time link has no old password to give.
        return PasswordChangeForm if self.request.user.has_usable_password() else SetPasswordForm
