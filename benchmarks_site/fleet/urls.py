"""Routes the pages for signing in, and for managing people and tokens."""

from django.contrib.auth.views import LogoutView
from django.urls import path

from benchmarks_site.fleet.views import people, sign_in

urlpatterns = [
    path("people/", people.people_page, name="people"),
    path("people/new/", people.add_person, name="people-add"),
    path("people/<int:person_id>/role/", people.change_role, name="people-role"),
    path("people/<int:person_id>/link/", people.make_password_link, name="people-link"),
    path("people/<int:person_id>/remove/", people.remove_person, name="people-remove"),
    path("people/<int:person_id>/restore/", people.restore_person, name="people-restore"),
    path("people/tokens/<slug:prefix>/revoke/", people.revoke_token, name="people-token-revoke"),
    path("people/tokens/<slug:prefix>/assign/", people.assign_token, name="people-token-assign"),
    path("sign-in/", sign_in.SignInView.as_view(), name="login"),
    path("resume/", sign_in.resume_form, name="resume-form"),
    path("sign-out/", LogoutView.as_view(), name="logout"),
    path("password/", sign_in.ChangePasswordView.as_view(), name="password"),
    path("sign-in/<int:user_id>/<slug:key>/", sign_in.sign_in_by_link, name="sign-in"),
]
