from django.contrib import admin
from django.urls import include, path

admin.site.site_header = admin.site.site_title = "Paretoboard admin"

handler500 = "benchmarks_site.web.views.errors.server_error"

urlpatterns = [
    path("admin/", admin.site.urls),
    path("api/v1/", include("benchmarks_site.api.urls")),
    path("people/", include("benchmarks_site.people.urls")),
    path("price-updates/", include("benchmarks_site.price_updates.urls")),
    path("", include("benchmarks_site.web.urls")),
]
