from django.http.response import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import ParseError
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.analysis.ethos_u.report import Estimate, EstimatedLayer, estimate
from benchmarks_site.api import schema
from benchmarks_site.api.base import check_query
from benchmarks_site.api.formats import csv_response
from benchmarks_site.api.lab.base import LabView
from benchmarks_site.fleet.roles import role_of
from benchmarks_site.jobs.outlines import outline_of_model
from benchmarks_site.reports.ethos_u import SystemForm
from benchmarks_site.reports.fields import OneValue, parse_model, read_as


class EstimateForm(SystemForm):
    model = OneValue(parse_model, "A name or alias, of the zoo or with an uploaded file.")


class EthosUEstimate(LabView):
    @extend_schema(
        operation_id="get_ethos_u_estimate",
        parameters=schema.query_parameters(EstimateForm.base_fields),
        responses=schema.json_or_csv(Estimate),
    )
    def get(self, request: Request) -> HttpResponseBase:
        """Estimates each layer's cycles on an Ethos-U. What is left out is the preset's."""
        role, form = role_of(request), EstimateForm(request.query_params)
        read_as(role, form)
        wanted = check_query(request, form)
        model = form.cleaned_data["model"]
        if model is None:
            raise ParseError("model: This field is required.")
        outline = outline_of_model(model, role, form.cleaned_data["shapes"])
        found = estimate(outline, form.system(), form.preset_system())
        if wanted == "csv":
            return csv_response(EstimatedLayer, found.layers, f"ethos-u-estimate-{model.slug}.csv")
        return Response(found)
