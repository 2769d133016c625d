"""Serves a chart through the API, as data, a table or a figure."""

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
from benchmarks_site.charts.exports.table import ExportTable
from benchmarks_site.charts.exports.writers import write_table
from benchmarks_site.charts.query import ChartForm
from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import BaseApiView, check_query
from benchmarks_site.core.api.renderers import MEDIA_TYPES, csv_stream, file_response
from benchmarks_site.core.query_fields import SingleValueField, one_of
from benchmarks_site.fleet.roles import role_of


class FigureForm(forms.Form):
    """Validates the query parameters that say how an exported figure looks."""

    width = SingleValueField(
        one_of(["1", "2"]), "A figure's width in columns: 1, the default, or 2."
    )
    notes = SingleValueField(
        one_of(["on", "off"]), "With `off`, a figure's notes and sources are only in its metadata."
    )


class ParetoChart(BaseApiView):
    @extend_schema(
        operation_id="get_pareto",
        parameters=schema.query_parameters(
            ChartForm.base_fields | FigureForm.base_fields, CHART_FORMATS
        ),
        responses=schema.replies_in_formats(Pareto, CHART_FORMATS),
    )
    def get(self, request: Request) -> HttpResponseBase:
        """Returns a chart's points, fastest first, and the results that it leaves out.

        If there are no points, JSON and CSV are empty, and the other formats give a 400 that says
        why.
        """
        form = ChartForm(request.query_params, role=role_of(request))
        figure_form = FigureForm(request.query_params)
        format = check_query(request, form, figure_form.fields, CHART_FORMATS)
        check_query(request, figure_form, form.fields, CHART_FORMATS)
        query = form.query()
        try:
            content = export_chart(
                build_chart(query),
                format,
                width=int(figure_form.cleaned_data["width"] or 1),
                notes=figure_form.cleaned_data["notes"] != "off",
            )
        except EmptyChartError as error:
            raise ParseError(str(error)) from None
        if format == "json":
            return HttpResponse(content, content_type=MEDIA_TYPES["json"])
        stem = f"pareto-{query.model.slug}"
        if format == "csv":
            return csv_stream([content], f"{stem}.csv")
        return file_response(content, format, stem)


def table_response(table: ExportTable, format: str, stem: str) -> HttpResponse:
    """Returns the table as a download, for a view that accepts `TABLE_FORMATS`."""
    return file_response(write_table(table, format), format, stem)
