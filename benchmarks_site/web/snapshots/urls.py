from django.urls import path

from benchmarks_site.web.snapshots import views

urlpatterns = [
    path("snapshots/", views.snapshot_list, name="snapshot-list"),
    path("snapshots/new/", views.new_snapshot, name="snapshot-new"),
    path("snapshots/<uuid:snapshot_id>/", views.snapshot_page, name="snapshot"),
    path("snapshots/<uuid:snapshot_id>/withdraw/", views.withdraw, name="snapshot-withdraw"),
]
