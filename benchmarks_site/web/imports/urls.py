from django.urls import path

from benchmarks_site.web.imports import uploading, views

urlpatterns = [
    path("import/", uploading.new_import, name="import-new"),
    path("import/<uuid:import_id>/", views.import_page, name="import"),
]
