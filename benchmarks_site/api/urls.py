from django.urls import include, path, re_path
from django.views.generic import TemplateView
from drf_spectacular.views import SpectacularAPIView

from benchmarks_site.api import base, contributions, ethos_u, pareto, prices, results, staff

app_name = "api"
urlpatterns = [
    path("results/", results.ResultList.as_view(), name="results"),
    path("results/<uuid:id>/", results.OneResult.as_view(), name="result"),
    path("results/<uuid:id>/retract/", staff.RetractResult.as_view(), name="retract"),
    path("contributions/", contributions.ContributionList.as_view(), name="contributions"),
    path("prices/", prices.Prices.as_view(), name="prices"),
    path("prices/<slug:id>/withdraw/", prices.WithdrawPrice.as_view(), name="price-withdraw"),
    path("hardware/merge/", staff.MergeHardware.as_view(), name="merge"),
    path("pareto/", pareto.ParetoChart.as_view(), name="pareto"),
    path("ethos-u/", ethos_u.EthosUEstimate.as_view(), name="ethos-u"),
    path("", include("benchmarks_site.api.history.urls")),
    path("", include("benchmarks_site.api.imports.urls")),
    path("", include("benchmarks_site.api.lab.urls")),
    path("", include("benchmarks_site.api.layers.urls")),
    path("", include("benchmarks_site.api.plan.urls")),
    path("", include("benchmarks_site.api.snapshots.urls")),
    path("schema/", SpectacularAPIView.as_view(), name="schema"),
    path("docs/", TemplateView.as_view(template_name="api_docs.html"), name="docs"),
    re_path("", base.NoSuchRoute.as_view()),
]
