from django.urls import path

from benchmarks_site.imports import api, views

urlpatterns = [
    path("import/", views.new_import, name="import-new"),
    path("import/<uuid:import_id>/", views.import_page, name="import"),
]

api_urlpatterns = [
    path("imports/", api.NewImport.as_view(), name="imports"),
    path("imports/<uuid:id>/", api.OneImport.as_view(), name="import"),
    path("originals/<int:id>/", api.Download.as_view(), name="original"),
]
