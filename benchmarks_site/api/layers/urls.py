from django.urls import path

from benchmarks_site.api.layers import views

urlpatterns = [
    path("results/<uuid:id>/layers/", views.ResultLayers.as_view(), name="layers"),
    path("compare/", views.CompareResults.as_view(), name="compare"),
]
