from django import forms
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import ParseError
from rest_framework.request import Request

from benchmarks_site.charts.chart import build_chart
from benchmarks_site.charts.exports.downloads import (
    CHART_FORMATS,
    EmptyChartError,
    Pareto,
    export_chart,
)
from benchmarks_site.charts.exports.table import Table
from benchmarks_site.charts.exports.writers import write_table
from benchmarks_site.charts.query import ChartForm
from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import View, check_query
from benchmarks_site.core.api.renderers import MEDIA_TYPES, csv_stream, file_response
from benchmarks_site.core.query_fields import OneValue, one_of
from benchmarks_site.fleet.roles import role_of


class FigureForm(forms.Form):
    width = OneValue(one_of(["1", "2"]), "A figure's width in columns: 1, the default, or 2.")
    notes = OneValue(
        one_of(["on", "off"]), "With `off`, a figure has its sources only in its metadata."
    )


class ParetoChart(View):
    @extend_schema(
        operation_id="get_pareto",
        parameters=schema.query_parameters(
            ChartForm.base_fields | FigureForm.base_fields, CHART_FORMATS
        ),
        responses=schema.in_formats(Pareto, CHART_FORMATS),
    )
    def get(self, request: Request) -> HttpResponseBase:
        """Gives a chart's points, fastest first, and the results that it leaves out.

        With no points, JSON and CSV are empty, and the other formats give a 400 that says why.
        """
        form = ChartForm(request.query_params, role=role_of(request))
        look = FigureForm(request.query_params)
        wanted = check_query(request, form, look.fields, CHART_FORMATS)
        check_query(request, look, form.fields, CHART_FORMATS)
        query = form.query()
        try:
            content = export_chart(
                build_chart(query),
                wanted,
                width=int(look.cleaned_data["width"] or 1),
                notes=look.cleaned_data["notes"] != "off",
            )
        except EmptyChartError as error:
            raise ParseError(str(error)) from None
        if wanted == "json":
            return HttpResponse(content, content_type=MEDIA_TYPES["json"])
        stem = f"pareto-{query.model.slug}"
        if wanted == "csv":
            return csv_stream([content], f"{stem}.csv")
        return file_response(content, wanted, stem)


def table_response(table: Table, format: str, stem: str) -> HttpResponse:
    """For a view that passes `formats=TABLE_FORMATS` to `check_query`."""
    return file_response(write_table(table, format), format, stem)
