"""Routes the page for price updates."""

from django.urls import path

from benchmarks_site.price_updates import views

urlpatterns = [
    path("price-updates/", views.price_updates, name="price-updates"),
]
