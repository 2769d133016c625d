"""Measures this machine for the demo, through the same runner and API that anyone would use."""

import datetime
import os
import subprocess
import sys

from django.conf import settings
from django.contrib.auth.models import User
from django.utils import timezone

from benchmarks_site.catalog.lookup import find_or_add_entry
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.catalog.offers import Quote
from benchmarks_site.catalog.price_changes import add_price, withdraw_price
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.core.formatting import plain
from benchmarks_site.fleet.models import Device, DevicePrice
from benchmarks_site.fleet.prices import PriceBook
from benchmarks_site.fleet.tokens import issue_token, runner_owner
from benchmarks_site.results.models import Series
from runners.devices.base import Device as LocalDevice
from runners.devices.cpu import Cpu

OWNER_NAME = "demo"
ADMIN_NAME = "demo-admin"
RUN_ARGUMENTS = ["run", "resnet50", "--device", "cpu", "--batch", "1,4", "--effort", "quick"]

# These are the prices of two-vCPU instances in GCP's us-central1, in USD per hour.
_X86_VM, _ARM_VM = ("n2d-standard-2", 0.084492), ("t2a-standard-2", 0.077)
_VM_DATE = datetime.date(2026, 7, 30)
_VM_SOURCE = "Cyclenerd/google-cloud-pricing-cost-calculator @ fd66b26f, pricing.yml"


def get_demo_admin() -> User:
    """Returns the demo's admin, who is created with no password and signs in by a link."""
    user = User.objects.filter(username=ADMIN_NAME).first()
    return user or User.objects.create_superuser(ADMIN_NAME)


def _assumed_price(cpu: Cpu) -> DevicePrice:
    """Returns the price of a cloud VM that has as many vCPUs as this machine."""
    instance, usd_per_hour = _ARM_VM if cpu.is_arm else _X86_VM
    return DevicePrice(
        usd=round(usd_per_hour / 2 * cpu.vcpus, 6),
        assumed=True,
        date=_VM_DATE,
        source=_VM_SOURCE,
        note=f"Priced as a cloud VM with {plain(cpu.vcpus)} vCPUs, at the rate per vCPU of GCP's "
        f"{instance} in us-central1.",
    )


def price_this_machine(
    cpu: Cpu, usd_per_hour: float | None, reported: LocalDevice | None = None
) -> Quote | None:
    """Stores a price for this one device, and returns the rental price that applies to it.

    Without `usd_per_hour`, a price from an earlier run is kept. `reported` is the device that the
    runner will name, which on a Jetson is the board and not its CPU.
    """
    identity = reported or cpu
    with exclusive_transaction():
        device, _ = Device.objects.get_or_create(
            owner=runner_owner(OWNER_NAME),
            hardware=find_or_add_entry(Hardware, identity.hardware_name),
            fingerprint=identity.fingerprint,
            defaults={"name": "cpu"},
        )
        price = None
        if usd_per_hour is not None:
            today = timezone.localdate()
            price = DevicePrice(usd=usd_per_hour, date=today, source="Given with --usd-per-hour")
        elif not device.prices.exists():
            price = _assumed_price(cpu)
        if price is not None:
            price.device, price.kind, price.provider = device, "rent", "this machine"
            add_price(price)
            # Another offer for this device would win if it were cheaper.
            for other in device.prices.filter(kind="rent"):
                if other.quote.offer != price.quote.offer:
                    withdraw_price(other, "Replaced by the demo's --usd-per-hour.")
    return PriceBook([device.hardware_id]).quote("rent", device.hardware_id, device.pk)


def was_disturbed() -> bool:
    """Returns whether the chart shows a disturbed timing for the demo's own runs."""
    own = Series.objects.filter(owner__name=OWNER_NAME, model__name=RUN_ARGUMENTS[1])
    return own.filter(latest_valid__disturbed=True).exists()


def measure_this_machine(url: str) -> bool:
    """Runs the benchmark with a temporary token, and returns whether it succeeded."""
    token, secret = issue_token(OWNER_NAME)
    environment = {
        **os.environ,
        "PARETOBOARD_URL": url,
        "PARETOBOARD_TOKEN": secret,
        # The user's own spool may hold results for another site that once had this address.
        "PARETOBOARD_RUNNER_HOME": str(settings.HOME / "demo-runner"),
    }
    command = [sys.executable, "-P", "-m", "runners.cli", *RUN_ARGUMENTS]
    try:
        with subprocess.Popen(command, env=environment) as runner:
            try:
                return runner.wait() == 0
            finally:
                runner.terminate()
    finally:
        token.revoked = True
        # Saving every field would erase the use that the site has recorded since.
        token.save(update_fields=["revoked"])
