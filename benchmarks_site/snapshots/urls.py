"""Routes the pages and the API for snapshots."""

from django.urls import path

from benchmarks_site.snapshots import api, views

urlpatterns = [
    path("snapshots/", views.snapshot_list, name="snapshot-list"),
    path("snapshots/new/", views.new_snapshot, name="snapshot-new"),
    path("snapshots/<uuid:snapshot_id>/", views.snapshot_page, name="snapshot"),
    path("snapshots/<uuid:snapshot_id>/withdraw/", views.withdraw, name="snapshot-withdraw"),
]

api_urlpatterns = [
    path("snapshots/", api.MakeSnapshot.as_view(), name="snapshots"),
    path("snapshots/<uuid:id>/", api.OneSnapshot.as_view(), name="snapshot"),
    path("snapshots/<uuid:id>/withdraw/", api.WithdrawSnapshot.as_view(), name="snapshot-withdraw"),
    path("snapshots/<uuid:id>/bundle.zip", api.SnapshotBundle.as_view(), name="snapshot-bundle"),
    path("snapshots/<uuid:id>/files/<path:name>", api.SnapshotFile.as_view(), name="snapshot-file"),
]
