from django.urls import path

from benchmarks_site.web.layers import views

urlpatterns = [
    path("results/<uuid:result_id>/layers/", views.layer_page, name="layers"),
    path("compare/", views.compare_page, name="compare"),
]
