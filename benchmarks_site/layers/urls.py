"""Routes the pages and the API of layer reports and comparisons."""

from django.urls import path

from benchmarks_site.layers import api, views

urlpatterns = [
    path("results/<uuid:result_id>/layers/", views.layer_page, name="layers"),
    path("compare/", views.compare_page, name="compare"),
]

api_urlpatterns = [
    path("results/<uuid:id>/layers/", api.ResultLayers.as_view(), name="layers"),
    path("compare/", api.CompareResults.as_view(), name="compare"),
]
