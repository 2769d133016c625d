from django.urls import path

from benchmarks_site.api.plan import views

urlpatterns = [path("plan/", views.PlanView.as_view(), name="plan")]
