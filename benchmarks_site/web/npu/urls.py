from django.urls import path

from benchmarks_site.web.npu import views

urlpatterns = [path("models/<slug:slug>/ethos-u/", views.estimate_page, name="npu")]
