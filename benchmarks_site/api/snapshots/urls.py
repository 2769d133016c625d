from django.urls import path

from benchmarks_site.api.snapshots import files, views

urlpatterns = [
    path("snapshots/", views.MakeSnapshot.as_view(), name="snapshots"),
    path("snapshots/<uuid:id>/", views.OneSnapshot.as_view(), name="snapshot"),
    path("snapshots/<uuid:id>/withdraw/", views.Withdraw.as_view(), name="snapshot-withdraw"),
    path("snapshots/<uuid:id>/bundle.zip", files.Bundle.as_view(), name="snapshot-bundle"),
    path("snapshots/<uuid:id>/files/<path:name>", files.OneFile.as_view(), name="snapshot-file"),
]
