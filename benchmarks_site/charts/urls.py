from django.urls import path

from benchmarks_site.charts import api, views

urlpatterns = [
    path("", views.home, name="home"),
    path("hovers.json", views.home_hovers, name="home-hovers"),
]

api_urlpatterns = [
    path("pareto/", api.ParetoChart.as_view(), name="pareto"),
]
