"""Routes the Ethos-U estimate's page, and the API for estimates and fit checks."""

from django.urls import path

from benchmarks_site.estimates import api, views

urlpatterns = [
    path("models/<slug:slug>/ethos-u/", views.estimate_page, name="npu"),
]

api_urlpatterns = [
    path("ethos-u/", api.EthosUEstimate.as_view(), name="ethos-u"),
    path("fit/", api.FitCheck.as_view(), name="fit"),
]
