"""Lists a hardware's prices for anyone, and lets a staff token add, correct and withdraw them."""

import datetime

import msgspec
from django import forms
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.exceptions import NotFound, ParseError
from rest_framework.request import Request
from rest_framework.response import Response

from benchmarks_site.catalog.forms import PriceForm
from benchmarks_site.catalog.lookup import private_aliases
from benchmarks_site.catalog.offers import Pricing
from benchmarks_site.catalog.price_changes import add_price, correct_price, withdraw_price
from benchmarks_site.core.api import schema
from benchmarks_site.core.api.base import ONLY_JSON, BaseApiView, check_query, validate_form
from benchmarks_site.core.api.bodies import read_body, request_schema
from benchmarks_site.fleet.prices import (
    ListedPrice,
    PriceList,
    PriceStatus,
    StoredPrice,
    find_price,
    visible_prices,
)
from benchmarks_site.fleet.roles import Role, role_of
from benchmarks_site.results.api.merges import require_hardware
from benchmarks_site.results.forms import RetractionForm


class _PriceFields(msgspec.Struct):
    """The fields that a price has both in requests and in replies."""

    hardware: str
    kind: Pricing
    usd: float
    date: datetime.date
    source: str
    provider: str = ""
    instance: str = ""
    region: str = ""
    units: int = 1
    note: str = ""
    assumed: bool = False
    device: int | None = None


class HardwarePrice(_PriceFields, forbid_unknown_fields=True):
    """A price to add.

    `usd` is the hourly price to rent, or the whole price to own, and buys `units` of the hardware.
    With `device`, the price is for that device only. `corrects` is the id of a wrong price, which
    is withdrawn.
    """

    corrects: str | None = None


class PriceRow(_PriceFields, kw_only=True):
    """A stored price. `explanation` says why it has its `status`.

    A `private` price is hidden from visitors, and applies only to private models' results.
    """

    id: str
    status: PriceStatus
    explanation: str
    private: bool


class ChangedPrice(PriceRow, kw_only=True):
    """A price that was just entered or withdrawn. `summary` says which price is in use now."""

    summary: str


class PriceRows(msgspec.Struct):
    prices: list[PriceRow]


class PriceWithdrawal(msgspec.Struct, forbid_unknown_fields=True):
    """A request to withdraw a price.

    Without `whole_offer`, the offer goes back to its earlier price, if it has one.
    """

    reason: str
    whole_offer: bool = False


def _price_row(listed: ListedPrice, hardware_name: str) -> PriceRow:
    return PriceRow(
        **{name: getattr(listed.price, name) for name in PriceForm.Meta.fields},
        hardware=hardware_name,
        device=listed.device.pk if listed.device else None,
        id=listed.id,
        status=listed.status,
        explanation=listed.explanation,
        private=listed.price.is_private,
    )


def _changed_price(price: StoredPrice) -> ChangedPrice:
    prices = PriceList.containing(price)
    row = _price_row(prices.entry_for(price), price.hardware.name)
    return ChangedPrice(**msgspec.structs.asdict(row), summary=prices.summarize(price))


class PricesView(BaseApiView):
    writer_role = Role.STAFF

    @extend_schema(
        operation_id="list_prices",
        parameters=[OpenApiParameter("hardware", required=True, description="A name or alias.")],
        responses={200: schema.reply(PriceRows, "The hardware's prices.")},
    )
    def get(self, request: Request) -> Response:
        """Lists the prices of some hardware and of its devices, with those in use first."""
        check_query(request, forms.Form({}), ["hardware"], ONLY_JSON)
        hardware = require_hardware(
            "hardware", request.query_params.get("hardware", ""), role_of(request)
        )
        rows = [
            _price_row(listed, hardware.name)
            for listed in visible_prices(hardware, role_of(request))
        ]
        return Response(PriceRows(rows))

    @extend_schema(
        operation_id="add_price",
        request=request_schema(HardwarePrice),
        responses={
            201: schema.reply(ChangedPrice, "The price was added."),
            200: schema.reply(ChangedPrice, "The offer already has this price on that day."),
            **schema.staff_write_errors(),
        },
    )
    def post(self, request: Request) -> Response:
        """Adds a price for hardware in the catalogue. It is private if the name used is private."""
        body = read_body(request, HardwarePrice)
        hardware = require_hardware("hardware", body.hardware, Role.STAFF)
        form = PriceForm(hardware, msgspec.structs.asdict(body))
        validate_form(form)
        form.is_private = bool(private_aliases([body.hardware]))
        if body.corrects is None:
            price, is_new = add_price(form.price())
        elif (wrong := find_price(body.corrects)) and wrong.hardware == hardware:
            price, is_new = correct_price(wrong, form.price())
        else:
            raise ParseError(f"corrects: {hardware} has no price with this id.")
        return Response(_changed_price(price), status=201 if is_new else 200)


class WithdrawPriceView(BaseApiView):
    writer_role = Role.STAFF

    @extend_schema(
        operation_id="withdraw_price",
        request=request_schema(PriceWithdrawal),
        responses={
            200: schema.reply(ChangedPrice, "The price is withdrawn."),
            404: schema.error("No price has this id."),
            **schema.staff_write_errors(),
        },
    )
    def post(self, request: Request, id: str) -> Response:
        """Withdraws a price from use. Withdrawing it again keeps the first reason."""
        body = read_body(request, PriceWithdrawal)
        reason = validate_form(RetractionForm({"reason": body.reason}))["reason"]
        if (price := find_price(id)) is None:
            raise NotFound(f"No price has the id {id[:100]}.")
        withdraw_price(price, reason, whole_offer=body.whole_offer)
        return Response(_changed_price(price))
