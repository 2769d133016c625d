from django.urls import path

from benchmarks_site.web.history import views

urlpatterns = [
    path("changes/", views.notice_list, name="notice-list"),
    path("changes/histories/", views.history_list, name="history-list"),
    path("results/<uuid:result_id>/history/", views.history_page, name="history"),
]
