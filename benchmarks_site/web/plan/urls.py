from django.urls import path

from benchmarks_site.web.plan import verifying, views

urlpatterns = [
    path("plan/", views.plan_page, name="plan"),
    path("plan/verify/", verifying.verify, name="plan-verify"),
]
