from django.http.response import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.api import schema
from benchmarks_site.api.base import View, check_query
from benchmarks_site.api.formats import csv_response
from benchmarks_site.api.replies import Excluded, Pareto
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.reports.chart import Point, build_chart
from benchmarks_site.reports.query import ChartForm


class ParetoChart(View):
    @extend_schema(
        operation_id="get_pareto",
        parameters=schema.query_parameters(ChartForm.base_fields),
        responses=schema.json_or_csv(Pareto),
    )
    def get(self, request: Request) -> HttpResponseBase:
        """Gives a chart's points, fastest first, and the results that it leaves out."""
        form = ChartForm(request.query_params, role=role_of(request))
        wanted = check_query(request, form)
        query = form.query()
        chart = build_chart(query)
        if wanted == "csv":
            return csv_response(Point, chart.points, f"pareto-{query.model.slug}.csv")
        return Response(
            Pareto(
                model=query.model.name,
                shape=query.shape or None,
                latency=query.latency,
                cost=query.cost,
                assumptions=query.assumptions,
                points=chart.points,
                excluded=[Excluded(item.row.id, item.reason) for item in chart.excluded],
                hidden_count=chart.hidden_count,
            )
        )
