"""A contributor asks how the review of its results went."""

import msgspec
from django import forms
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import NotAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.api import schema
from benchmarks_site.api.base import PAGING, View
from benchmarks_site.api.lab.base import check_list_query, page_of
from benchmarks_site.fleet.models import Token
from benchmarks_site.reports.fields import ManyValues, one_of
from benchmarks_site.reports.own_contributions import (
    ContributionRow,
    contribution_rows,
    own_contributions,
)
from benchmarks_site.results.models import Contribution


class ContributionPage(msgspec.Struct):
    results: list[ContributionRow]
    next: str | None


class ContributionFilter(forms.Form):
    id = ManyValues(forms.UUIDField().clean, help_text="Results' ids.")
    state = ManyValues(one_of(Contribution.State.values))


class ContributionList(View):
    @extend_schema(
        operation_id="list_contributions",
        parameters=[*schema.query_parameters(ContributionFilter.base_fields), *PAGING],
        responses={
            200: schema.reply(ContributionPage, "The results that this token's owner sent."),
            401: schema.error("The token is missing or not valid."),
        },
    )
    def get(self, request: Request) -> Response:
        """Lists the caller's own contributions, newest first, with the outcome of each review."""
        token = request.auth
        if not isinstance(token, Token):
            raise NotAuthenticated("This needs the header `Authorization: Token …`.")
        given = check_list_query(request, ContributionFilter(request.query_params))
        own = own_contributions(token)
        if given["id"]:
            own = own.filter(uuid__in=given["id"])
        if given["state"]:
            own = own.filter(state__in=given["state"])
        page, next_url = page_of(own, request)
        return Response(ContributionPage(contribution_rows(page, token), next_url))
