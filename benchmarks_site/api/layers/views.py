from uuid import UUID

from django import forms
from django.http.response import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.analysis.layers.table import LayerRow
from benchmarks_site.api import schema
from benchmarks_site.api.base import View, check_query
from benchmarks_site.api.formats import csv_response
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.reports.layers.report import LayerReport, build_report
from benchmarks_site.results.models import Result
from benchmarks_site.results.rows import to_detail
from benchmarks_site.results.visibility import visible_results

_NO_SUCH_ID = {404: schema.error("No such id.")}


def _result(request: Request, id: UUID) -> Result:
    result = visible_results(role_of(request)).filter(uuid=id).first()
    if result is None:
        raise NotFound(f"No result has the id {id}.")
    return result


class ResultLayers(View):
    @extend_schema(
        operation_id="get_layers",
        parameters=schema.query_parameters({}),
        responses=schema.json_or_csv(LayerReport) | _NO_SUCH_ID,
    )
    def get(self, request: Request, id: UUID) -> HttpResponseBase:
        """Gives a result's layers in execution order, and findings by the time they could save."""
        wanted = check_query(request, forms.Form(request.query_params))
        result = _result(request, id)
        report = build_report(to_detail(result), result.series)
        if wanted == "csv":
            return csv_response(LayerRow, report.layers, f"layers-{id}.csv")
        return Response(report)
