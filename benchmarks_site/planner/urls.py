from django.urls import path

from benchmarks_site.planner import api, views

urlpatterns = [
    path("plan/", views.plan_page, name="plan"),
    path("plan/verify/", views.verify, name="plan-verify"),
]

api_urlpatterns = [
    path("plan/", api.PlanView.as_view(), name="plan"),
]
