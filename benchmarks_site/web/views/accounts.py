"""Signing in with a password, and changing it."""

from typing import Any

from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView, PasswordChangeView
from django.contrib.messages.views import SuccessMessageMixin
from django.urls import reverse_lazy


class SignIn(LoginView):
    template_name = "accounts/sign_in.html"


class ChangePassword(SuccessMessageMixin[Any], PasswordChangeView):
    template_name = "accounts/password.html"
    success_url = reverse_lazy("home")
    success_message = "Your password is changed, and your other browsers are signed out."

    def get_form_class(self) -> type[Any]:
        assert isinstance(self.request.user, User)
        # Someone who came in by a one-time link has no old password to give.
        return PasswordChangeForm if self.request.user.has_usable_password() else SetPasswordForm
