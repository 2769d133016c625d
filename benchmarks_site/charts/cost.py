"""What a result costs, with the working shown."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from benchmarks_site.catalog.offers import Quote, instances_needed
from benchmarks_site.core.formatting import figure, plain, usd

CostAxis = Literal["usd_per_million", "usd_per_hour", "purchase_usd", "joules"]
HOURS_PER_YEAR = 8760
# The tag that each of a cost's caveats is shown as.
COST_CAVEATS = {
    "rated_power": "rated power",
    "electricity_left_out": "electricity left out",
    "host_left_out": "host left out",
}


@dataclass(frozen=True)
class Assumptions:
    years: float = 3
    usd_per_kwh: float = 0.15
    utilization: float = 1
    host_card_usd: float = 600
    host_stick_usd: float = 55
    host_board_usd: float = 0

    def host_usd(self, hardware_kind: str) -> float | None:
        return {
            "card": self.host_card_usd,
            "chip": self.host_card_usd,
            "stick": self.host_stick_usd,
            "board": self.host_board_usd,
            "machine": self.host_board_usd,
        }.get(hardware_kind)


@dataclass(frozen=True)
class Usage:
    """What a result and its hardware bring to the sum."""

    hardware_kind: str = ""
    units: int = 1
    throughput_per_s: float | None = None
    power_w: float | None = None
    power_scope: str | None = None
    # Of one unit.
    rated_power_w: float | None = None
    # How many copies of the configuration run, each on `units` of the hardware. With None, there
    # is work for every unit that a price buys, so one copy pays only its share.
    copies: int | None = None


@dataclass(frozen=True)
class Cost:
    value: float
    working: tuple[str, ...]
    usd_per_hour: float | None = None
    # What an owner would also pay for, but is unknown: "host", "electricity" or both.
    left_out: tuple[str, ...] = ()
    # Whether the electricity is at the rated power, for want of a measured one.
    is_power_rated: bool = False
    # The price in words, which is also the first line of the working.
    price_text: str | None = None

    @property
    def caveats(self) -> list[str]:
        """The codes of what the cost assumed or left out, as in `COST_CAVEATS`."""
        applies = {
            "rated_power": self.is_power_rated,
            "electricity_left_out": "electricity" in self.left_out,
            "host_left_out": "host" in self.left_out,
        }
        return [code for code, holds in applies.items() if holds]


class UnknownCostError(Exception):
    """A figure that the cost needs is missing. The message says which."""


def _price_line(quote: Quote, today: date) -> str:
    flags = ["an assumption"] * quote.assumed + ["over a year old"] * quote.is_old(today)
    amount = {
        "rent": f"Rented at {usd(quote.usd)}/h",
        "spot": f"Rented at a spot price of {usd(quote.usd)}/h",
        "own": f"Bought for {usd(quote.usd)}",
    }[quote.kind]
    if quote.units > 1:
        amount += f" for {quote.units} units"
    details = [quote.offer_name, quote.date.isoformat(), *flags]
    return f"{amount} ({', '.join(filter(None, details))})"


def _price_usd(quote: Quote, usage: Usage, working: list[str]) -> float:
    if usage.copies is None:
        total_usd = quote.usd_per_unit * usage.units
        if usage.units != quote.units:
            working.append(f"{usage.units} × {usd(quote.usd_per_unit)} a unit = {usd(total_usd)}")
        return total_usd
    count = instances_needed(quote, usage.copies, usage.units)
    total_usd, needed = count * quote.usd, usage.copies * usage.units
    if count * quote.units > needed:
        working.append(
            f"{count:,} × {usd(quote.usd)} = {usd(total_usd)}, which pays for "
            f"{count * quote.units:,} units where {needed:,} would do, as the offer is not divided"
        )
    elif count > 1:
        working.append(f"{count:,} × {usd(quote.usd)} = {usd(total_usd)}")
    return total_usd


def _outlay_usd(price_usd: float, usage: Usage, assumed: Assumptions, working: list[str]) -> float:
    host_usd, copies = assumed.host_usd(usage.hardware_kind), usage.copies or 1
    if host_usd is None:
        working.append("Host left out: the catalogue does not say whether this needs one")
        return price_usd
    total_usd = price_usd + host_usd * copies
    if host_usd:
        hosts = f"{copies:,} × {usd(host_usd)}" if copies > 1 else usd(host_usd)
        working.append(f"{usd(price_usd)} + {hosts} for a host (assumed) = {usd(total_usd)}")
    return total_usd


def _measured_power(power_w: float, scope: str | None) -> str:
    return f"{plain(power_w)} W measured ({scope or 'scope not stated'})"


def _owning_usd_per_hour(
    outlay_usd: float, usage: Usage, assumed: Assumptions, working: list[str]
) -> float:
    usd_per_hour = outlay_usd / (assumed.years * HOURS_PER_YEAR)
    terms = f"{usd(outlay_usd)} ÷ ({plain(assumed.years)} years × 8,760 h)"
    if usage.power_w is not None:
        power_w, label = usage.power_w, _measured_power(usage.power_w, usage.power_scope)
    elif usage.rated_power_w is not None:
        power_w = usage.rated_power_w * usage.units
        label = f"{plain(power_w)} W rated"
    else:
        working.append(
            f"{terms} = {usd(usd_per_hour)}/h; electricity left out, as power is unknown"
        )
        return usd_per_hour
    if (copies := usage.copies or 1) > 1:
        label = f"{copies:,} × {label}"
    usd_per_hour += copies * power_w / 1000 * assumed.usd_per_kwh
    working.append(f"{terms} + {label} × {usd(assumed.usd_per_kwh)}/kWh = {usd(usd_per_hour)}/h")
    return usd_per_hour


def _known(throughput_per_s: float | None) -> float:
    if throughput_per_s is None:
        raise UnknownCostError("No throughput, so no cost per item")
    return throughput_per_s


def money_cost(
    axis: CostAxis, quote: Quote, usage: Usage, assumed: Assumptions, today: date
) -> Cost:
    """The cost on any axis but joules. Only a purchase price gives a `purchase_usd`."""
    price_text = _price_line(quote, today)
    working, is_power_rated = [price_text], False
    price_usd = _price_usd(quote, usage, working)
    left_out: tuple[str, ...] = ()
    if quote.kind != "own":
        if axis == "purchase_usd":
            raise UnknownCostError("A rental has no purchase cost")
        usd_per_hour = price_usd
    else:
        outlay_usd = _outlay_usd(price_usd, usage, assumed, working)
        if assumed.host_usd(usage.hardware_kind) is None:
            left_out += ("host",)
        if axis == "purchase_usd":
            return Cost(outlay_usd, tuple(working), left_out=left_out, price_text=price_text)
        if usage.power_w is None and usage.rated_power_w is None:
            left_out += ("electricity",)
        is_power_rated = usage.power_w is None and usage.rated_power_w is not None
        usd_per_hour = _owning_usd_per_hour(outlay_usd, usage, assumed, working)
    hourly = Cost(usd_per_hour, tuple(working), usd_per_hour, left_out, is_power_rated, price_text)
    return (
        hourly if axis == "usd_per_hour" else per_million(hourly, usage.throughput_per_s, assumed)
    )


def usd_per_million(hourly: Cost, throughput_per_s: float | None, assumed: Assumptions) -> float:
    return hourly.value / (_known(throughput_per_s) * 3600 * assumed.utilization) * 1e6


def per_million(
    hourly: Cost, throughput_per_s: float | None, assumed: Assumptions, under_load: bool = False
) -> Cost:
    throughput_per_s = _known(throughput_per_s)
    value = usd_per_million(hourly, throughput_per_s, assumed)
    # Under load, the throughput has the idle time between requests in it already.
    doing = "of the time at this load" if under_load else "busy"
    working = (
        f"{usd(hourly.value)}/h ÷ ({figure(throughput_per_s)} items/s × 3,600 s × "
        f"{plain(assumed.utilization * 100)}% {doing}) = {usd(value)} per million"
    )
    return replace(hourly, value=value, working=(*hourly.working, working))


def energy_cost(usage: Usage) -> Cost:
    if usage.power_w is None:
        raise UnknownCostError("Power was not measured, and rated power is no stand-in for energy")
    throughput_per_s = _known(usage.throughput_per_s)
    joules = usage.power_w / throughput_per_s
    power = _measured_power(usage.power_w, usage.power_scope)
    return Cost(joules, (f"{power} ÷ {figure(throughput_per_s)} items/s = {figure(joules)} J",))
