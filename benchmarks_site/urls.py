"""Gathers every feature's routes: its pages at the root, and its API under /api/v1/."""

from importlib import import_module

from django.contrib import admin
from django.urls import include, path, re_path

from benchmarks_site.core.api.base import NoSuchRoute

_FEATURES = (
    "catalog",
    "charts",
    "core",
    "estimates",
    "fleet",
    "history",
    "imports",
    "jobs",
    "layers",
    "planner",
    "price_updates",
    "results",
    "snapshots",
)
_URL_MODULES = [import_module(f"benchmarks_site.{feature}.urls") for feature in _FEATURES]
_API_ROUTES = [route for module in _URL_MODULES for route in getattr(module, "api_urlpatterns", [])]

admin.site.site_header = admin.site.site_title = "Paretoboard admin"

handler500 = "benchmarks_site.core.views.server_error"

urlpatterns = [
    path("admin/", admin.site.urls),
    path("api/v1/", include(([*_API_ROUTES, re_path("", NoSuchRoute.as_view())], "api"))),
    *(route for module in _URL_MODULES for route in module.urlpatterns),
]
