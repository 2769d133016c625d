"""Serves the API route that lists a contributor's own results and their reviews."""

import msgspec
from django import forms
from drf_spectacular.utils import extend_schema
from rest_framework.exceptions import NotAuthenticated
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import (
    PAGING_PARAMETERS,
    BaseApiView,
    check_list_query,
    paginate,
)
from benchmarks_site.core.query_fields import (
    ValueListField,
    one_of,
)
from benchmarks_site.fleet.models import Token
from benchmarks_site.results.contributions import (
    ContributionRow,
    contribution_rows,
    own_contributions,
)
from benchmarks_site.results.models import Contribution


class ContributionPage(msgspec.Struct):
    results: list[ContributionRow]
    next: str | None


class ContributionFilter(forms.Form):
    id = ValueListField(forms.UUIDField().clean, help_text="The ids of the results to list.")
    state = ValueListField(one_of(Contribution.State.values))


class ContributionList(BaseApiView):
    @extend_schema(
        operation_id="list_contributions",
        parameters=[*schema.query_parameters(ContributionFilter.base_fields), *PAGING_PARAMETERS],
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
        filters = check_list_query(request, ContributionFilter(request.query_params))
        own = own_contributions(token)
        if filters["id"]:
            own = own.filter(uuid__in=filters["id"])
        if filters["state"]:
            own = own.filter(state__in=filters["state"])
        page, next_url = paginate(own, request)
        return Response(ContributionPage(contribution_rows(page, token), next_url))
