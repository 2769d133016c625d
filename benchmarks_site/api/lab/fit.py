from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.analysis.fit import Fit
from benchmarks_site.api import schema
from benchmarks_site.api.base import ONLY_JSON, check_query
from benchmarks_site.api.lab.base import LabView
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.jobs.fitting import FitForm
from benchmarks_site.reports.fields import OneValue, parse_model


class _Query(FitForm):
    def __init__(self, query: Any, role: Role) -> None:
        super().__init__(query)
        self.fields["model"] = OneValue(lambda text: parse_model(text, role), "A name or alias.")
        self.fields["model"].required = True


class FitCheck(LabView):
    @extend_schema(
        operation_id="check_fit",
        parameters=schema.query_parameters(_Query({}, Role.VISITOR).fields, ONLY_JSON),
        responses={
            200: schema.reply(Fit, "Each limit, with its verdict and margin."),
            400: schema.error("A parameter is wrong, or the model has no file on the site."),
        },
    )
    def get(self, request: Request) -> Response:
        """Says whether an uploaded or zoo model fits a device. None need be attached."""
        query = _Query(request.query_params, role_of(request))
        check_query(request, query, formats=ONLY_JSON)
        return Response(query.fit(query.cleaned_data["model"], role_of(request)))
