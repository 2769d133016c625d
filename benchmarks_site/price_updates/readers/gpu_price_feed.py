"""Reads toolshedlabs-hash/gpu-price-feed, which covers the small GPU clouds.

Its prices.json has every offer of one day. Its history files have a line for each day, with only
each provider's lowest price per GPU.
"""

import datetime
import re
from typing import Literal

import msgspec

from benchmarks_site.price_updates import instances
from benchmarks_site.price_updates.feeds import Feed, InstanceHardware, Listing, RentalKind

_PROVIDERS = {
    "akamai": "Akamai",
    "datacrunch": "DataCrunch",
    "digitalocean": "DigitalOcean",
    "lambdalabs": "Lambda",
    "runpod": "RunPod",
    "scaleway": "Scaleway",
    "vultr": "Vultr",
}
_KINDS: dict[str, RentalKind] = {"on-demand": "rent", "spot": "spot"}
# The catalogue's aliases must not decide these: there, a bare "H100" means the SXM part.
_GPUS_WITH_FORMS = {
    "A100 40GB PCIe": instances.A100_PCIE_40,
    "A100 40GB SXM": instances.A100_SXM_40,
    "A100 80GB PCIe": instances.A100_PCIE_80,
    "A100 80GB SXM": instances.A100_SXM_80,
    "B200 180GB SXM": instances.B200,
    "B300 288GB SXM": instances.B300,
    "H100 80GB PCIe": instances.H100_PCIE,
    "H100 80GB SXM": instances.H100_SXM,
    "H100 94GB NVL": instances.H100_NVL,
    "H200 141GB NVL": "NVIDIA H200 NVL 141GB",
    "H200 141GB SXM": instances.H200_SXM,
    "V100 16GB PCIe": instances.V100_PCIE_16,
    "V100 16GB SXM": instances.V100_SXM_16,
    "V100 32GB SXM": instances.V100_SXM_32,
}
_HAS_FORMS = re.compile(r"(A100|B200|B300|H100|H200|P100|V100)\b")
# Other keys are looked up as they are, with their memory, so "RTX 4090 48GB" matches nothing.
_GPUS = _GPUS_WITH_FORMS | {
    "A10 24GB": instances.A10,
    "GH200 96GB": instances.LAMBDA_GPUS["gh200"],
    "L4 24GB": instances.L4,
    "RTX A6000 48GB": instances.LAMBDA_GPUS["a6000"],
    "T4 16GB": instances.T4,
}
# The smallest instance that is rented at the provider's lowest price per GPU, and its GPU count.
# From SkyPilot's catalogue for Lambda and DataCrunch (Verda), and DigitalOcean's list of sizes.
_CHEAPEST_INSTANCES = {
    ("datacrunch", "A100 40GB SXM"): ("1A100.40S.22V", 1),
    ("datacrunch", "A100 80GB SXM"): ("1A100.22V", 1),
    ("datacrunch", "B200 180GB SXM"): ("1B200.30V", 1),
    ("datacrunch", "B300 288GB SXM"): ("1B300.30V", 1),
    ("datacrunch", "H100 80GB SXM"): ("1H100.80S.30V", 1),
    ("datacrunch", "H200 141GB SXM"): ("1H200.141S.44V", 1),
    ("datacrunch", "L40S 48GB"): ("1L40S.20V", 1),
    ("datacrunch", "RTX 6000 Ada 48GB"): ("1RTX6000ADA.10V", 1),
    ("datacrunch", "RTX A6000 48GB"): ("1A6000.10V", 1),
    ("digitalocean", "H100 80GB SXM"): ("gpu-h100x1-80gb", 1),
    ("digitalocean", "H200 141GB SXM"): ("gpu-h200x1-141gb", 1),
    ("digitalocean", "L40S 48GB"): ("gpu-l40sx1-48gb", 1),
    ("digitalocean", "MI300X 192GB"): ("gpu-mi300x1-192gb", 1),
    ("digitalocean", "RTX 4000 Ada 20GB"): ("gpu-4000adax1-20gb", 1),
    ("digitalocean", "RTX 6000 Ada 48GB"): ("gpu-6000adax1-48gb", 1),
    ("lambdalabs", "A10 24GB"): ("gpu_1x_a10", 1),
    ("lambdalabs", "A100 40GB PCIe"): ("gpu_1x_a100", 1),
    ("lambdalabs", "A100 40GB SXM"): ("gpu_1x_a100_sxm4", 1),
    ("lambdalabs", "A100 80GB SXM"): ("gpu_8x_a100_80gb_sxm4", 8),
    ("lambdalabs", "B200 180GB SXM"): ("gpu_8x_b200_sxm6", 8),
    ("lambdalabs", "GH200 96GB"): ("gpu_1x_gh200", 1),
    ("lambdalabs", "H100 80GB PCIe"): ("gpu_1x_h100_pcie", 1),
    ("lambdalabs", "H100 80GB SXM"): ("gpu_8x_h100_sxm5", 8),
    ("lambdalabs", "RTX A6000 48GB"): ("gpu_1x_a6000", 1),
}


class _Offer(msgspec.Struct):
    provider: str
    gpu_key: str
    gpu_count: float
    pricing_type: str
    price_total_hr_usd: float | None
    currency: str = "USD"
    gpu_partition: str | None = None
    region: str | None = None
    notes: str | None = None


class _ProviderStatus(msgspec.Struct):
    status: str = "ok"


class _Snapshot(msgspec.Struct):
    schema_version: Literal[2]
    collected_at: datetime.datetime
    offers: list[_Offer]
    offer_count: int | None = None
    providers: dict[str, _ProviderStatus] = {}


class _HistoryLine(msgspec.Struct):
    schema_version: Literal[2]
    collected_at: datetime.datetime
    cheapest: dict[str, dict[str, float]]


def _hardware(key: str) -> str | None:
    if "unstated" in key or "MIG" in key or (_HAS_FORMS.match(key) and key not in _GPUS):
        return None
    return _GPUS.get(key, key)


def _offer_listing(offer: _Offer) -> Listing | str:
    """Returns the listing, or the code of the reason why there is none."""
    notes, hardware = offer.notes or "", _hardware(offer.gpu_key)
    is_community = offer.provider == "runpod" and "secure cloud" not in notes
    if offer.provider == "vastai" or is_community:
        return "marketplace"
    if offer.provider not in _PROVIDERS:
        return "unknown_provider"
    if not hardware or offer.gpu_partition or not offer.gpu_count.is_integer():
        return "unidentified"
    units, usd = int(offer.gpu_count), offer.price_total_hr_usd or 0
    named = re.match(r"(?:instance type|plan) ([\w.-]+)", notes)
    instance = named[1] if named else ""
    if offer.provider == "digitalocean":
        # The feed counts one GPU, even where the smallest droplet has eight.
        if not (smallest := re.search(r"GPUs per droplet: (\d{1,3})", notes)):
            return "unknown_size"
        units, usd = int(smallest[1]), usd * int(smallest[1])
        if units == 1:
            instance, _ = _CHEAPEST_INSTANCES.get((offer.provider, offer.gpu_key), ("", 1))
    machine = InstanceHardware(hardware, units)
    if offer.provider == "lambdalabs":
        instance = instances.lambda_instance(machine)
    elif offer.provider == "runpod":
        instance = "Secure Cloud"
    # Vultr lists all of a plan's locations in one.
    region = "" if "," in (offer.region or "") else offer.region or ""
    note = "" if offer.currency == "USD" else "Converted to USD at that day's exchange rate."
    kind = _KINDS[offer.pricing_type]
    return Listing(_PROVIDERS[offer.provider], instance, region, machine, kind, usd, note=note)


def read_snapshot(name: str, text: str) -> Feed:
    snapshot = msgspec.json.decode(text, type=_Snapshot)
    if snapshot.offer_count not in (None, len(snapshot.offers)):
        raise ValueError(f"it has {len(snapshot.offers)} of its {snapshot.offer_count} offers")
    feed = Feed("gpu-price-feed", snapshot.collected_at.date())
    # The feed goes without a provider for months at a time, which must not stop every refresh.
    feed.left_out.update(
        "no_answer" for one in snapshot.providers.values() if one.status == "error"
    )
    for offer in snapshot.offers:
        listing = _offer_listing(offer) if offer.pricing_type in _KINDS else "reserved"
        if isinstance(listing, str):
            feed.left_out[listing] += 1
        else:
            feed.add(listing)
    return feed


def read_history(name: str, text: str) -> Feed:
    """Reads the newest line."""
    lines = msgspec.json.Decoder(_HistoryLine).decode_lines(text)
    newest = max(reversed(lines), key=lambda line: line.collected_at.date())
    feed = Feed("gpu-price-history", newest.collected_at.date())
    for provider, prices in newest.cheapest.items():
        for key, usd_per_gpu in prices.items():
            # RunPod's lowest price is usually that of its community cloud.
            if provider in ("vastai", "runpod"):
                feed.left_out["marketplace"] += 1
            elif not (hardware := _hardware(key)):
                feed.left_out["unidentified"] += 1
            elif (provider, key) not in _CHEAPEST_INSTANCES:
                feed.left_out["unknown_size"] += 1
            else:
                instance, units = _CHEAPEST_INSTANCES[provider, key]
                offer = (_PROVIDERS[provider], instance, "", InstanceHardware(hardware, units))
                note = (
                    f"The source gives only the provider's lowest price per GPU, {usd_per_gpu:g} "
                    "USD. The instance is inferred from the provider's list of sizes."
                )
                feed.add(Listing(*offer, "rent", usd_per_gpu * units, note=note))
    return feed
