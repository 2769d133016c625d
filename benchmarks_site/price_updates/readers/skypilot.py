"""Reads a vms.csv in the layout of SkyPilot's catalogue. Its rows name neither cloud nor date."""

import re
from collections.abc import Iterable
from dataclasses import replace

from benchmarks_site.imports.tables.table import Columns, TableRow, parse_table
from benchmarks_site.imports.tables.text import NotImportableError
from benchmarks_site.price_updates import instances
from benchmarks_site.price_updates.feeds import Feed, InstanceHardware, Listing, RentalKind

HEADER = ("instancetype", "price", "region")
_COLUMNS = Columns(
    required=(),
    optional=(*HEADER, "acceleratorname", "acceleratorcount", "spotprice"),
    numbers={"price": {"$": 1}, "spotprice": {"$": 1}, "acceleratorcount": {}},
)
_PRICE_COLUMNS: dict[RentalKind, str] = {"rent": "price", "spot": "spotprice"}
_INSTANCE_NAMES = {
    "AWS": r"[a-z][\w-]*\.(\d*x?large|metal.*|medium|small|micro|nano)",
    "Azure": r"Standard_.+",
    "GCP": r"[a-z]\d[a-z]?-(standard|high|mega|ultra|edge).*",
    "Lambda": r"[gc]pu_\d+x_.+",
    "Vast.ai": r"\d+x-.+-\d+-\d+",
}
_MACHINES = {
    "AWS": instances.aws_machine,
    "Azure": instances.azure_machine,
    "GCP": instances.gcp_machine,
    "Lambda": instances.lambda_machine,
}
# The accelerator row that belongs to each series of GCP's VMs.
_GCP_ACCELERATORS = {
    "a2-highgpu": "A100",
    "a2-megagpu": "A100",
    "a2-ultragpu": "A100-80GB",
    "a3-highgpu": "H100",
    "a3-megagpu": "H100-MEGA",
    "a3-ultragpu": "H200",
    "a4-highgpu": "B200",
    "g2-standard": "L4",
}
# These go on any N1 VM. With four vCPUs for each, they match other clouds' smallest GPU instances.
_GCP_ATTACHED = {"T4": instances.T4, "V100": instances.V100_SXM_16, "P100": "NVIDIA P100 PCIe 16GB"}
_VCPUS_PER_ATTACHED_GPU = 4


def _provider(rows: Iterable[TableRow]) -> str | None:
    names = {row.text("instancetype") for row in rows} - {""}
    for provider, pattern in _INSTANCE_NAMES.items():
        if 2 * sum(bool(re.fullmatch(pattern, name)) for name in names) > len(names):
            return provider
    return None


def _gcp_gpu_machines(instance: str) -> Iterable[tuple[str, InstanceHardware]]:
    """Yields the accelerators that this VM is rented with, and the machines that they make."""
    series, _, size = instance.rpartition("-")
    if series in _GCP_ACCELERATORS and (machine := instances.gcp_machine(instance)):
        yield _GCP_ACCELERATORS[series], machine
    elif series == "n1-standard" and size in ("4", "8", "16", "32"):
        for accelerator, hardware in _GCP_ATTACHED.items():
            yield accelerator, InstanceHardware(hardware, int(size) // _VCPUS_PER_ATTACHED_GPU)


def _read_gcp(feed: Feed, rows: list[TableRow]) -> None:
    """GCP's GPUs have rows of their own, so each is added to a VM in the same zone."""
    accelerators = {
        (row.text("acceleratorname"), row.number("acceleratorcount"), _zone(row)): row
        for row in rows
        if not row.text("instancetype")
    }
    for row in rows:
        if not (instance := row.text("instancetype")):
            continue
        machine = instances.gcp_machine(instance)
        if machine is None or machine.hardware == f"GCP {instance}":
            _add_row(feed, "GCP", row, machine)
        for accelerator, machine in _gcp_gpu_machines(instance):
            gpus = accelerators.get((accelerator, machine.units, _zone(row)))
            for kind, column in _PRICE_COLUMNS.items():
                vm_usd, gpus_usd = row.number(column), gpus.number(column) if gpus else None
                if vm_usd and gpus_usd:
                    note = f"The VM with {machine.units} × {accelerator}, without any local SSD."
                    offer = ("GCP", instance, row.text("region"), machine)
                    feed.add(Listing(*offer, kind, vm_usd + gpus_usd, gpus_usd, note))


def _zone(row: TableRow) -> tuple[str, str]:
    return row.text("region"), row.text("availabilityzone")


def _add_row(feed: Feed, provider: str, row: TableRow, machine: InstanceHardware | None) -> None:
    # Lambda has one price everywhere, and lists each type even where it is not offered.
    region = "" if provider == "Lambda" else row.text("region")
    rent, spot = row.number("price"), row.number("spotprice")
    try:
        feed.add_instance(provider, row.text("instancetype"), region, machine, rent=rent, spot=spot)
    except ValueError as error:
        raise row.error(error) from None


def read(name: str, text: str) -> Feed:
    # Azure's last column may hold "V1,V2" without quotes.
    text = re.sub(r"\bV1, ?V2\b", "V1 V2", text)
    # The header must have these columns, but GCP's and AWS's rows may leave them empty.
    rows = parse_table(name, text, replace(_COLUMNS, required=HEADER)).rows
    for row in rows:
        row.columns = _COLUMNS
        if not row.text("region"):
            raise row.error("this cell is empty", "region")
    feed, provider = Feed("skypilot"), _provider(rows)
    if provider is None:
        raise NotImportableError(
            f"{name}: of SkyPilot's catalogues, only those of AWS, Azure, GCP and Lambda are used"
        )
    if provider == "Vast.ai":
        feed.left_out["marketplace"] = len(rows)
    elif provider == "GCP":
        _read_gcp(feed, rows)
    else:
        for row in rows:
            _add_row(feed, provider, row, _MACHINES[provider](row.text("instancetype")))
    return feed
