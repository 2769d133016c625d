"""One-time sign-in links, so that the demo needs no password."""

from django.contrib.auth import login
from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse


class _Keys(PasswordResetTokenGenerator):
    key_salt = "benchmarks_site.sign_in"

    def _make_hash_value(self, user: User, timestamp: int) -> str:
        # Signing in changes last_login, which spends the key. Django's own drops microseconds.
        return f"{super()._make_hash_value(user, timestamp)}{user.last_login}"


def sign_in_path(user: User) -> str:
    return reverse("sign-in", args=[user.pk, _Keys().make_token(user)])


def sign_in(request: HttpRequest, user_id: int, key: str) -> HttpResponse:
    user = User.objects.filter(pk=user_id, is_active=True).first()
    if user is not None and _Keys().check_token(user, key):
        login(request, user)
    elif user is None or request.user != user:
        return render(request, "link_spent.html", status=403)
    return redirect("home")
