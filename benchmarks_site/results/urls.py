from django.urls import path

from benchmarks_site.results.api import corrections as corrections_api
from benchmarks_site.results.api import results as results_api
from benchmarks_site.results.views import corrections, results, review

urlpatterns = [
    path("hardware/<slug:slug>/merge/", corrections.merge, name="hardware-merge"),
    path("hardware/<slug:slug>/publish/", corrections.publish_merged, name="hardware-publish"),
    path("results/", results.result_list, name="result-list"),
    path("results/<uuid:result_id>/", results.result_page, name="result"),
    path("results/<uuid:result_id>/retract/", corrections.retract_result, name="result-retract"),
    path("review/", review.review, name="review"),
    path("review/<int:contribution_id>/", review.document, name="review-document"),
    path("contributions/<slug:key>/", review.contributors_page, name="contributions"),
]

api_urlpatterns = [
    path("results/", results_api.ResultList.as_view(), name="results"),
    path("results/<uuid:id>/", results_api.OneResult.as_view(), name="result"),
    path("results/<uuid:id>/retract/", corrections_api.RetractResult.as_view(), name="retract"),
    path("contributions/", results_api.ContributionList.as_view(), name="contributions"),
    path("hardware/merge/", corrections_api.MergeHardware.as_view(), name="merge"),
]
