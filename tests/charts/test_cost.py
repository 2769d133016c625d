"""Each expected figure is worked by hand in the comment above it."""

from datetime import date

import pytest

from benchmarks_site.catalog.offers import Quote, current_quotes
from benchmarks_site.charts.cost import (
    Assumptions,
    CostInputs,
    UnknownCostError,
    energy_cost,
    money_cost,
)

TODAY = date(2026, 6, 1)


def cost(axis, kind, usd, usage, *, quote_units=1, **assumed):
    quote = Quote(kind, usd, TODAY, units=quote_units)
    return money_cost(axis, quote, usage, Assumptions(**assumed), TODAY)


def test_a_rental_costs_its_hourly_price_over_its_hourly_work():
    # 250/s is 0.9 million an hour, and 0.54 / 0.9 = 0.60.
    found = cost("usd_per_million", "rent", 0.54, CostInputs("card", throughput_per_s=250))
    assert found.value == pytest.approx(0.60)
    assert found.working == (
        "Rented at $0.54/h (2026-06-01)",
        "$0.54/h ÷ (250 items/s × 3,600 s × 100% busy) = $0.60 per million",
    )


def test_idle_time_raises_the_cost_per_item_but_not_per_hour():
    usage = CostInputs("card", throughput_per_s=250)
    assert cost("usd_per_million", "rent", 0.54, usage, utilization=0.25).value == pytest.approx(
        2.4
    )
    assert cost("usd_per_hour", "rent", 0.54, usage, utilization=0.25).value == 0.54


def test_an_owned_card_pays_for_a_host_and_rated_power():
    # (2028 + 600) / 26280 h = 0.10, and 0.2 kW × 0.15 = 0.03.
    found = cost("usd_per_hour", "own", 2028, CostInputs("card", rated_power_w=200))
    assert found.value == pytest.approx(0.13)
    assert "200 W rated" in found.working[-1]


def test_measured_power_wins_over_rated():
    # (69 + 55) / 26280 = 0.00471842, and 0.00187 kW × 0.15 = 0.0002805: 0.00499892 an hour.
    # 16.94/s is 0.060984 million an hour, which gives 0.081971.
    usage = CostInputs(
        "stick", throughput_per_s=16.94, power_w=1.87, power_scope="board", rated_power_w=2.5
    )
    found = cost("usd_per_million", "own", 69, usage)
    assert found.value == pytest.approx(0.081971, rel=1e-5)
    assert "1.87 W measured (board)" in found.working[-2]


def test_unknown_power_and_an_unknown_host_are_left_out_and_labelled():
    # 876 / (2 × 8760) = 0.05.
    found = cost("usd_per_hour", "own", 876, CostInputs(), years=2)
    assert found.value == pytest.approx(0.05)
    assert "Host left out" in found.working[1]
    assert "electricity left out" in found.working[2]


@pytest.mark.parametrize(
    ("kind", "usd"),
    [("card", 700), ("chip", 700), ("stick", 155), ("board", 100), ("machine", 100)],
)
def test_the_purchase_cost_includes_the_host_for_the_kind(kind, usd):
    assert cost("purchase_usd", "own", 100, CostInputs(kind)).value == usd


def test_units_multiply_the_price_and_rated_power_but_share_one_host():
    # (2 × 1014 + 600) / 26280 = 0.10, and 2 × 0.15 kW × 0.20 = 0.06.
    usage = CostInputs("chip", units=2, rated_power_w=150)
    assert cost("usd_per_hour", "own", 1014, usage, usd_per_kwh=0.2).value == pytest.approx(0.16)
    # Two of an eight-GPU instance at 32 an hour.
    assert cost("usd_per_hour", "rent", 32, usage, quote_units=8).value == 8


def test_energy_comes_from_measured_power_only():
    assert energy_cost(CostInputs(throughput_per_s=20, power_w=5)).value == 0.25
    with pytest.raises(UnknownCostError, match="not measured"):
        energy_cost(CostInputs(throughput_per_s=20, rated_power_w=5))


def test_no_throughput_gives_no_cost_per_item():
    with pytest.raises(UnknownCostError, match="No throughput"):
        cost("usd_per_million", "rent", 1, CostInputs("card"))


def test_old_and_assumed_prices_say_so():
    quote = Quote("rent", 1, date(2025, 5, 31), "Cloud", assumed=True)
    (line,) = money_cost("usd_per_hour", quote, CostInputs(), Assumptions(), TODAY).working
    assert line == "Rented at $1/h (Cloud, 2025-05-31, an assumption, over a year old)"


def rent(usd, day, provider, **fields):
    return Quote("rent", usd, date.fromisoformat(day), provider, **fields)


@pytest.mark.parametrize(
    ("quotes", "usd"),
    [
        pytest.param(
            [rent(2, "2026-02-01", "A"), rent(1, "2026-01-01", "A")], 2, id="a price rise"
        ),
        pytest.param([rent(1, "2026-01-01", "A"), rent(2, "2026-01-01", "A")], 2, id="same day"),
        pytest.param(
            [rent(1, "2025-01-01", "A"), rent(2, "2026-01-01", "B")], 1, id="a year behind"
        ),
        pytest.param([rent(1, "2024-12-31", "A"), rent(2, "2026-01-01", "B")], 2, id="and a day"),
        pytest.param(
            [rent(2, "2026-01-01", "A"), rent(8, "2026-01-01", "B", units=8)], 8, id="units"
        ),
        pytest.param(
            [rent(1, "2020-01-01", "A"), Quote("own", 9, TODAY)], 1, id="kinds age separately"
        ),
    ],
)
def test_the_cheapest_current_offer_is_chosen(quotes, usd):
    assert current_quotes(quotes, "rent")[0].usd == usd


def test_no_price_of_the_kind_gives_none():
    assert current_quotes([rent(1, "2026-01-01", "A")], "own") == []
