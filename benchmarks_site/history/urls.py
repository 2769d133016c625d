"""Routes the pages and the API for notices and histories."""

from django.urls import path

from benchmarks_site.history import api, views

urlpatterns = [
    path("changes/", views.notice_list, name="notice-list"),
    path("changes/histories/", views.history_list, name="history-list"),
    path("results/<uuid:result_id>/history/", views.history_page, name="history"),
]

api_urlpatterns = [
    path("notices/", api.NoticeList.as_view(), name="notices"),
    path("results/<uuid:id>/history/", api.ResultHistory.as_view(), name="history"),
]
