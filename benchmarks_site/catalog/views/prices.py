"""Lets staff add, correct and withdraw prices, and edit the details that a cost needs."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from benchmarks_site.catalog import price_changes
from benchmarks_site.catalog.forms import (
    KIND_TITLES,
    HardwareDetailsForm,
    NewPriceForm,
    PriceForm,
    PriceWithdrawalForm,
    correction_form,
    missing_for_owning,
)
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.http import safe_next_url, submitted_data
from benchmarks_site.fleet.prices import PriceList, StoredPrice, find_price, visible_prices
from benchmarks_site.fleet.roles import Role, require_role

# Regular price updates build a long history, so the page shows only part. The API lists it all.
_MAX_EARLIER_PRICES = 100


def price_section(hardware: Hardware, role: Role) -> dict[str, Any]:
    """Returns the context for the part of a hardware's page that lists its offers."""
    prices = visible_prices(hardware, role)
    offers = {
        kind: [listed for listed in prices if listed.is_latest and listed.quote.kind == kind]
        for kind in KIND_TITLES
    }
    earlier = [listed for listed in prices if not listed.is_latest]
    return {
        "offers_by_kind": [
            (KIND_TITLES[kind], listed) for kind, listed in offers.items() if listed
        ],
        "earlier_prices": earlier[:_MAX_EARLIER_PRICES],
        "earlier_price_count": len(earlier),
        "missing_for_owning": offers["own"] and missing_for_owning(hardware),
    }


def _price_or_404(price_id: str) -> StoredPrice:
    if (price := find_price(price_id)) is None:
        raise Http404
    return price


def _back_url(request: HttpRequest, hardware: Hardware) -> str:
    """Returns the page to go back to after a form, which by default is the hardware's page."""
    return safe_next_url(request, reverse("hardware", args=[hardware.slug]))


def _render_form(
    request: HttpRequest, template_name: str, hardware: Hardware, **context: Any
) -> HttpResponse:
    context |= {"hardware": hardware, "back_url": _back_url(request, hardware)}
    return render(request, f"catalog/{template_name}.html", context)


def _warn_of_incomplete_cost(request: HttpRequest, hardware: Hardware) -> None:
    # The hardware's own page says this already.
    is_going_elsewhere = _back_url(request, hardware) != reverse("hardware", args=[hardware.slug])
    if is_going_elsewhere and (missing := missing_for_owning(hardware)):
        messages.warning(request, f"The cost of owning {hardware} still lacks {missing}.")


def _handle_price_form(
    request: HttpRequest, form: PriceForm, wrong: StoredPrice | None
) -> HttpResponse:
    """Shows the price form, or stores its price. `wrong` is the price to correct, if any."""
    hardware = form.hardware
    details = HardwareDetailsForm(hardware, submitted_data(request))
    if not (form.is_valid() and details.is_valid()):
        listed = wrong and PriceList.containing(wrong).entry_for(wrong)
        return _render_form(request, "price", hardware, form=form, details=details, wrong=listed)
    with exclusive_transaction():
        details.save()
        if wrong:
            price, _ = price_changes.correct_price(wrong, form.price())
        else:
            price, _ = price_changes.add_price(form.price())
    messages.success(request, f"Saved. {PriceList.containing(price).summarize(price)}")
    if price.kind == "own":
        _warn_of_incomplete_cost(request, hardware)
    return redirect(_back_url(request, hardware))


@require_role(Role.STAFF)
def add_price(request: HttpRequest, slug: str) -> HttpResponse:
    """Shows and handles the form for a new price.

    With `?kind=own`, if the hardware has a purchase price but lacks its power or host, it asks only
    for those.
    """
    hardware = get_object_or_404(Hardware, slug=slug)
    form = NewPriceForm(hardware, submitted_data(request), request.GET)
    has_price = any(listed.quote.kind == "own" for listed in form.offers)
    missing = missing_for_owning(hardware)
    if not form.is_bound and request.GET.get("kind") == "own" and has_price and missing:
        details = HardwareDetailsForm(hardware, None)
        return _render_form(request, "hardware_details", hardware, form=details, missing=missing)
    return _handle_price_form(request, form, wrong=None)


@require_role(Role.STAFF)
def correct_price(request: HttpRequest, price_id: str) -> HttpResponse:
    wrong = _price_or_404(price_id)
    return _handle_price_form(request, correction_form(wrong, submitted_data(request)), wrong)


@require_role(Role.STAFF)
def withdraw_price(request: HttpRequest, price_id: str) -> HttpResponse:
    price = _price_or_404(price_id)
    hardware, form = price.hardware, PriceWithdrawalForm(price, submitted_data(request))
    if not price.withdrawn_reason:
        if not form.is_valid():
            listed = PriceList.containing(price).entry_for(price)
            return _render_form(request, "withdraw_price", hardware, form=form, listed=listed)
        whole_offer = form.cleaned_data.get("extent") == "offer"
        price_changes.withdraw_price(price, form.cleaned_data["reason"], whole_offer=whole_offer)
    summary = PriceList.containing(price).summarize(price)
    messages.success(request, f"That price is withdrawn. {summary}")
    return redirect(_back_url(request, hardware))


@require_role(Role.STAFF)
def edit_details(request: HttpRequest, slug: str) -> HttpResponse:
    hardware = get_object_or_404(Hardware, slug=slug)
    form = HardwareDetailsForm(hardware, submitted_data(request))
    if not form.is_valid():
        return _render_form(request, "hardware_details", hardware, form=form)
    form.save()
    messages.success(request, f"The details of {hardware} are saved.")
    _warn_of_incomplete_cost(request, hardware)
    return redirect(_back_url(request, hardware))
