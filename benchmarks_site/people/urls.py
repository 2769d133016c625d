from django.urls import path

from benchmarks_site.people import views

urlpatterns = [
    path("", views.people, name="people"),
    path("new/", views.add_person, name="people-add"),
    path("<int:person_id>/role/", views.change_role, name="people-role"),
    path("<int:person_id>/link/", views.password_link, name="people-link"),
    path("<int:person_id>/remove/", views.remove_person, name="people-remove"),
    path("<int:person_id>/restore/", views.restore_person, name="people-restore"),
    path("tokens/<slug:prefix>/revoke/", views.revoke_token, name="people-token-revoke"),
    path("tokens/<slug:prefix>/assign/", views.assign_token, name="people-token-assign"),
]
