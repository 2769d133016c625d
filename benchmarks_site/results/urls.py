"""Routes the pages and the API for results, corrections and contributions."""

from django.urls import path

from benchmarks_site.results import api, views

urlpatterns = [
    path("hardware/<slug:slug>/merge/", views.merge_page, name="hardware-merge"),
    path("hardware/<slug:slug>/publish/", views.publish_merged, name="hardware-publish"),
    path("results/", views.result_list, name="result-list"),
    path("results/<uuid:result_id>/", views.result_page, name="result"),
    path("results/<uuid:result_id>/retract/", views.retract_result, name="result-retract"),
    path("review/", views.review_page, name="review"),
    path("review/<int:contribution_id>/", views.contribution_document, name="review-document"),
    path("contributions/<slug:key>/", views.contributors_page, name="contributions"),
]

api_urlpatterns = [
    path("results/", api.ResultList.as_view(), name="results"),
    path("results/<uuid:id>/", api.OneResult.as_view(), name="result"),
    path("results/<uuid:id>/retract/", api.RetractResult.as_view(), name="retract"),
    path("contributions/", api.ContributionList.as_view(), name="contributions"),
    path("hardware/merge/", api.MergeHardware.as_view(), name="merge"),
]
