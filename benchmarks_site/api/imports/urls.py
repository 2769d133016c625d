from django.urls import path

from benchmarks_site.api.imports import originals, views

urlpatterns = [
    path("imports/", views.NewImport.as_view(), name="imports"),
    path("imports/<uuid:id>/", views.OneImport.as_view(), name="import"),
    path("originals/<int:id>/", originals.Download.as_view(), name="original"),
]
