from django.urls import path

from benchmarks_site.api.history import views

urlpatterns = [
    path("notices/", views.NoticeList.as_view(), name="notices"),
    path("results/<uuid:id>/history/", views.ResultHistory.as_view(), name="history"),
]
