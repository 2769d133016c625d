"""Makes the shipped rental prices from the saved feeds under ../shared.

Run `python -m tests.catalog.rental_prices` after adding hardware to the catalogue.
"""

import csv
import datetime
import io
import os
from pathlib import Path

SAVED_FEEDS = Path(__file__).parents[3] / "shared/recent-data/published/prices"
COLUMNS = "hardware,kind,usd,provider,source,date,instance,region,units,note,assumed"
_AWS = "ybastide/cloud-pricing/blob/c208253d17e03959cd763c59f524cdfdfd6e0252/fixtures/aws"
_SKYPILOT = "anycloud-sh/catalog/blob/62ff0a987e0c257a89235415d2877812fb1aaf29"
# Each file's origin on GitHub and, where it has no date of its own, the day it last changed there.
ORIGINS = {
    "aws/ondemand-us-east-1-linux.json": (f"{_AWS}/index.json", None),
    "aws/spot-us-east-1-us-west-2.json": (f"{_AWS}/spot.json", "2026-08-11"),
    "azure-ondemand-2026-06-18.csv": (
        "Azure/karpenter-provider-azure/blob/352646f599290c3a6d2f9710fb535a7b288f88ed"
        "/pkg/providers/pricing/zz_generated.pricing.go",
        None,
    ),
    "gcp-instances-2026-07-30.csv": (
        "Cyclenerd/google-cloud-pricing-cost-calculator"
        "/blob/fd66b26ff84fee5cdd94f341ea89206e76c06b99/pricing.yml",
        None,
    ),
    "gpu-price-feed-2026-11-14.jsonl": (
        "toolshedlabs-hash/gpu-price-feed/blob/d68f88655948258532290d1f94f9377e71337c62"
        "/data/history/v2/2026-11.jsonl",
        None,
    ),
    "skypilot-format/azure-vms.csv": (f"{_SKYPILOT}/azure/vms.csv", "2026-05-20"),
    "skypilot-format/gcp-vms.csv": (f"{_SKYPILOT}/gcp/vms.csv", "2026-05-20"),
    "skypilot-format/lambda-vms.csv": (f"{_SKYPILOT}/lambda/vms.csv", "2026-05-07"),
    "skypilot-format/vast-vms.csv": (f"{_SKYPILOT}/vast/vms.csv", "2026-04-29"),
}
DATES = {name: datetime.date.fromisoformat(day) for name, (_, day) in ORIGINS.items() if day}


def table():
    """Returns the text of rental_prices.csv. The database must hold the shipped catalogue."""
    from benchmarks_site.catalog.models import Hardware
    from benchmarks_site.price_updates import checks, sources, storage

    feeds = sources.read_saved_feeds(SAVED_FEEDS, DATES, [])
    for feed in feeds:
        feed.citation = f"https://github.com/{ORIGINS[feed.name][0]}"
    names = dict(Hardware.objects.values_list("pk", "name"))
    rows = [
        {"hardware": names[key.hardware_id], **storage.price_fields(one)}
        for key, group in checks.group_candidates(checks.check_feeds(feeds)).items()
        for one in checks.cheapest_sizes(group)
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS.split(","), lineterminator="\n")
    writer.writeheader()
    order = ("hardware", "kind", "provider", "units")
    writer.writerows(sorted(rows, key=lambda row: [row[column] for column in order]))
    return text.getvalue()


def main():
    import django

    # The tests' settings give a new, temporary site.
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from benchmarks_site.catalog.shipped import DATA
    from benchmarks_site.operations.setup import prepare_database

    prepare_database()
    (DATA / "rental_prices.csv").write_text(table(), encoding="utf-8")


if __name__ == "__main__":
    main()
