"""Routes the pages and the API for results, corrections and contributions."""

from django.urls import path

from benchmarks_site.results.api import contributions as contributions_api
from benchmarks_site.results.api import merges as merges_api
from benchmarks_site.results.api import results as results_api
from benchmarks_site.results.api import retraction as retraction_api
from benchmarks_site.results.views import contributions, merges, results, retraction

urlpatterns = [
    path("hardware/<slug:slug>/merge/", merges.merge_page, name="hardware-merge"),
    path("hardware/<slug:slug>/publish/", merges.publish_merged, name="hardware-publish"),
    path("results/", results.result_list, name="result-list"),
    path("results/<uuid:result_id>/", results.result_page, name="result"),
    path("results/<uuid:result_id>/retract/", retraction.retract_result, name="result-retract"),
    path("review/", contributions.review_page, name="review"),
    path(
        "review/<int:contribution_id>/", contributions.contribution_document, name="review-document"
    ),
    path("contributions/<slug:key>/", contributions.contributors_page, name="contributions"),
]

api_urlpatterns = [
    path("results/", results_api.ResultList.as_view(), name="results"),
    path("results/<uuid:id>/", results_api.OneResult.as_view(), name="result"),
    path("results/<uuid:id>/retract/", retraction_api.RetractResult.as_view(), name="retract"),
    path("contributions/", contributions_api.ContributionList.as_view(), name="contributions"),
    path("hardware/merge/", merges_api.MergeHardware.as_view(), name="merge"),
]
