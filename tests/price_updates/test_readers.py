"""Each format gives the right prices, and a contradicted price is held back."""

import gzip
import json
from dataclasses import replace

import pytest

from benchmarks_site.imports.tables.text import BadFileError, NotImportableError
from benchmarks_site.price_updates.checks import check_feeds
from benchmarks_site.price_updates.readers import MAX_FEED_BYTES, read_feed, unpack
from tests.support import price_feeds as made
from tests.support.price_feeds import azure_item, days_ago, offer

H100, L4 = "NVIDIA H100 SXM5 80GB", "NVIDIA L4"


def prices(text):
    return {
        (one.machine.hardware, one.machine.units, one.instance, one.kind): round(
            one.usd_per_hour, 6
        )
        for one in read_feed("feed", text).listings.values()
    }


def held_back(*texts_and_ages):
    feeds = [
        replace(read_feed(f"feed {number}", text), date=days_ago(age_days))
        for number, (text, age_days) in enumerate(texts_and_ages)
    ]
    return {
        (one.listing.instance, one.listing.region, one.usd): one.hold_reason.reason
        for one in check_feeds(feeds)
        if one.hold_reason and one.listing.kind == "rent"
    }


def test_aws_prices_whole_instances_and_no_fraction_of_a_gpu():
    text = made.aws_on_demand(
        {"g6.xlarge": 0.8, "g6f.large": 0.2, "p5.48xlarge": 55, "c7i.large": 0.09}
    )
    assert prices(text) == {
        (L4, 1, "g6.xlarge", "rent"): 0.8,
        (H100, 8, "p5.48xlarge", "rent"): 55,
        ("AWS c7i.large", 1, "c7i.large", "rent"): 0.09,
    }
    assert unpack(gzip.compress(text.encode()), "feed") == text


def test_aws_spot_prices_are_those_for_linux():
    text = made.aws_spot({"g6.xlarge": "0.44", "g5.xlarge": "N/A*", "g4dn.xlarge": "0.0000"})
    assert prices(text) == {(L4, 1, "g6.xlarge", "spot"): 0.44}


def test_gcps_gpus_are_added_to_their_vm_unless_it_has_no_price():
    text = made.skypilot_gcp(
        ("g2-standard-4", "us-central1", 0.15, 0.06),
        (("L4", 1), "us-central1", 0.56, 0.23),
        ("g2-standard-24", "us-central1", 0.88, 0.37),
        ("a4-highgpu-8g", "us-central1", 0, 0),
        (("B200", 8), "us-central1", 64, 32),
        ("n1-standard-4", "us-central1", 0.19, 0),
        (("T4", 1), "us-central1", 0.35, 0.16),
    )
    assert prices(text) == {
        (L4, 1, "g2-standard-4", "rent"): 0.71,
        (L4, 1, "g2-standard-4", "spot"): 0.29,
        ("NVIDIA T4", 1, "n1-standard-4", "rent"): 0.54,
        ("GCP n1-standard-4", 1, "n1-standard-4", "rent"): 0.19,
    }


def test_gcps_pricing_file_has_its_own_date_and_whole_prices():
    text = made.gcp_pricing(("a3-highgpu-8g", 88, 50), ("g4-standard-6", 0.5, 0.2), age_days=3)
    assert read_feed("feed", text).date == days_ago(3)
    assert prices(text) == {
        (H100, 8, "a3-highgpu-8g", "rent"): 88,
        (H100, 8, "a3-highgpu-8g", "spot"): 50,
    }


def test_the_instance_type_decides_the_form_factor():
    azure = (
        "InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region,Generation\n"
        "Standard_NC40ads_H100_v5,H100,1,7,,eastus,V1,V2\n"
        "Standard_ND96isr_H100_v5,H100,8,98,,eastus,V2\n"
        "Standard_NV6ads_A10_v5,A10,0.167,0.45,,eastus,V2\n"
    )
    assert {key[:2] for key in prices(azure)} == {("NVIDIA H100 NVL 94GB", 1), (H100, 8)}
    names = ("gpu_1x_h100_pcie", "gpu_2x_h100_sxm5", "gpu_8x_v100")
    lambda_ = made.skypilot(*((name, "us-east-1", 4, "") for name in names))
    assert {key[:2] for key in prices(lambda_)} == {("NVIDIA H100 PCIe 80GB", 1), (H100, 2)}


def test_azure_prices_only_linux_by_the_hour_and_its_latest_period():
    size = "Standard_NC4as_T4_v3"
    text = made.azure_page(
        azure_item(size, 0.53, effectiveStartDate="2026-01-01T00:00:00Z"),
        azure_item(size, 0.4),
        azure_item(size, 0.2, "Spot"),
        *(
            azure_item(size, 0.1, effectiveStartDate="2026-02-01T00:00:00Z", **other)
            for other in (
                {"sku": "Low Priority"},
                {"product": "Virtual Machines N Series Windows"},
                {"product": "Virtual Machines N Srs Win"},
                {"product": "N Series Cloud Services"},
                {"type": "DevTestConsumption"},
            )
        ),
    )
    assert prices(text) == {
        ("NVIDIA T4", 1, size, "rent"): 0.53,
        ("NVIDIA T4", 1, size, "spot"): 0.2,
    }


def test_small_clouds_count_only_whole_gpus_of_a_known_form_from_the_provider_itself():
    text = made.gpu_price_feed(
        offer("lambdalabs", "H100 80GB SXM", 8, 32),
        offer(
            "datacrunch",
            "H100 80GB SXM",
            1,
            1.6,
            "instance type 1H.30V, interruptible",
            pricing_type="spot",
        ),
        offer("digitalocean", "H100 80GB SXM", 1, 3, "self serve; GPUs per droplet: 8"),
        offer("digitalocean", "L4 24GB", 1, 1, "self serve"),
        offer("digitalocean", "L4 24GB", 1, 1, "GPUs per droplet: 1", pricing_type="reserved-12mo"),
        offer("runpod", "L4 24GB", 1, 0.5, "secure cloud; stock Low"),
        offer("runpod", "L4 24GB", 1, 0.3, "community cloud; stock Low"),
        offer("runpod", "H100 80GB (form unstated)", 1, 2, "secure cloud"),
        offer("runpod", "H100 80GB", 1, 2, "secure cloud"),
        offer("vastai", "L4 24GB", 1, 0.2),
        offer("vultr", "L4 24GB", 0.5, 0.2, "plan half"),
        offer("scaleway", "L4 24GB", 1, None, currency="EUR"),
        providers={"akamai": {"status": "error"}},
    )
    assert prices(text) == {
        (H100, 8, "gpu_8x_h100_sxm5", "rent"): 32,
        (H100, 1, "1H.30V", "spot"): 1.6,
        (H100, 8, "", "rent"): 24,
        (L4, 1, "Secure Cloud", "rent"): 0.5,
    }
    assert read_feed("feed", text).left_out["no_answer"] == 1


def test_a_price_per_gpu_is_for_the_instance_that_it_needs():
    newest = {
        "lambdalabs": {"H100 80GB SXM": 4},
        "scaleway": {"H100 80GB SXM": 3},
        "runpod": {"H100 80GB SXM": 2},
    }
    older = made.gpu_price_history({"lambdalabs": {"A10 24GB": 1}}, age_days=1)
    assert prices(made.gpu_price_history(newest) + older) == {
        (H100, 8, "gpu_8x_h100_sxm5", "rent"): 32
    }


def test_a_marketplace_is_read_but_gives_no_price():
    feed = read_feed("feed", made.skypilot(("1x-RTX_4090-32-65536", "US", 0.3, "0.00")))
    assert (feed.listings, feed.left_out) == ({}, {"marketplace": 1})


AWS = made.skypilot(("g6.xlarge", "us-east-1", 0.8, 0.4), ("g5.xlarge", "us-east-1", 1, 0.5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("<!doctype html><title>Sorry</title>", "web page"),
        (AWS[:-14], "cut short"),
        (AWS.splitlines()[0], "no rows"),
        (AWS.replace("0.8", "-0.8"), "line 2: -0.8 USD"),
        (AWS.replace("0.8", "lots"), "line 2, column price"),
        (made.aws_on_demand({"g6.xlarge": 0.8})[:-9], "cut short"),
        (made.aws_on_demand({"g6.xlarge": 0.8})[:12], "cut short"),
        (made.aws_on_demand({"g6.xlarge": float("nan")}), "can't be a price"),
        (made.aws_on_demand({"g6.xlarge": 0.8}).replace("USD", "CNY"), "CNY"),
        (made.aws_on_demand({}), "no prices"),
        (made.gcp_pricing(("g2-standard-4", 0.7, 0.3))[:-16], "incomplete"),
        ("compute: " + "[" * 50 + "]" * 50, "nested too deeply"),
        ("a: &a [1]\ncompute: *a\n", "aliases"),
        ("[" * 5000, "damaged"),
        (made.azure_page(azure_item("Standard_D2_v5", 1), next_link="more"), "one page"),
        (made.gpu_price_feed(offer("vultr", "L4 24GB", 1, 1), offer_count=9), "1 of its 9"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_feed_is_refused_with_its_cause(text, message):
    with pytest.raises(BadFileError, match=message) as refusal:
        read_feed("feed", text)
    assert str(refusal.value).startswith("feed")
    assert not isinstance(refusal.value, NotImportableError)


@pytest.mark.parametrize(
    "text", ["name,msrp\nL4,2500\n", json.dumps({"a": 1}, indent=1), "# Notes"]
)
def test_another_kind_of_file_is_not_taken_for_a_damaged_feed(text):
    with pytest.raises(NotImportableError):
        read_feed("file", text)


def test_a_small_file_that_unpacks_past_the_limit_is_refused():
    with pytest.raises(BadFileError, match="larger than the limit"):
        unpack(gzip.compress(bytes(MAX_FEED_BYTES + 1), 1), "feed")


def test_a_price_below_its_own_spot_price_is_held_back():
    text = made.skypilot(("g6.xlarge", "us-east-1", 0.3, 0.4), ("g5.xlarge", "us-east-1", 1, 1))
    assert held_back((text, 0)) == {("g6.xlarge", "us-east-1", 0.3): "spot"}


def test_a_gpus_wrong_price_is_held_back_although_its_vm_hides_it():
    rows = [(("H100", 1), "us-central1", 4.2, 4), (("H100", 1), "us-east4", 9.8, 3)]
    rows += [(("A100-80GB", 1), "us-central1", 1.8, 2), (("A100-80GB", 1), "us-east4", 2, 1.2)]
    for region in ("us-central1", "us-east4"):
        rows += [("a3-highgpu-1g", region, 1, 0.4), ("a2-ultragpu-1g", region, 1, 0.4)]
    assert held_back((made.skypilot_gcp(*rows), 0)) == {
        ("a3-highgpu-1g", "us-central1", 5.2): "gpu_spot",
        ("a2-ultragpu-1g", "us-central1", 2.8): "gpu_spot",
        ("a2-ultragpu-1g", "us-east4", 3): "same_mistake",
    }


def test_a_doubled_price_is_held_back_by_the_other_sizes_of_its_series():
    usd = {2: 0.2, 4: 0.2, 8: 0.4, 16: 0.8}
    text = made.azure_table(*(("eastus", f"Standard_D{n}as_v5", usd[n]) for n in usd))
    assert held_back((text, 0)) == {("Standard_D2as_v5", "eastus", 0.2): "peers"}


@pytest.mark.parametrize(
    ("usd", "age_days", "held_count"),
    [(0.81, 0, 0), (0.5, 2, 2), (0.5, 60, 0), (0.08, 60, 2), (0.08, 400, 0)],
)
def test_two_sources_contradict_each_other_unless_the_price_could_have_moved(
    usd, age_days, held_count
):
    other = made.aws_on_demand({"g6.xlarge": usd})
    assert list(held_back((AWS, 0), (other, age_days)).values()) == ["other_source"] * held_count


def test_a_second_source_saves_a_price_whose_spot_price_is_the_wrong_one():
    text = made.skypilot(("g6.xlarge", "us-east-1", 0.8, 4))
    assert held_back((text, 0), (made.aws_on_demand({"g6.xlarge": 0.8}), 0)) == {}
    assert held_back((text, 0), (text, 0)) == {("g6.xlarge", "us-east-1", 0.8): "spot"}
