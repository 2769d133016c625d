"""What a model can be checked against: the catalogue's hardware, and Arm's Ethos-U."""

import re
from dataclasses import replace

from django.db.models import QuerySet

from benchmarks_site.catalog.lookup import find
from benchmarks_site.catalog.models import Hardware
from benchmarks_site.catalog.names import name_key
from benchmarks_site.estimates.fit import Target
from benchmarks_site.fleet.roles import Role
from benchmarks_site.results.visibility import find_visible_hardware

NCS, NCS2 = "Intel Neural Compute Stick", "Intel Neural Compute Stick 2"
ETHOS = ("Ethos-U55", "Ethos-U65", "Ethos-U85")
_ETHOS = re.compile(r"(?:arm)?ethosu(55|65|85)?(?: \d+)?")
_SIZE = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?([kmg])(i?)b", re.IGNORECASE)


def parse_size(text: str) -> int:
    found = _SIZE.fullmatch(text.strip())
    if found is None or not float(found[1]):
        raise ValueError(f"{text[:40]!r} is not a size like 512KiB, 2MB or 8GiB.")
    return int(
        float(found[1]) * (1024 if found[3] else 1000) ** ("kmg".index(found[2].lower()) + 1)
    )


def target_of(hardware: Hardware) -> Target:
    if hardware == find(Hardware, NCS):
        return Target(hardware.name, "ncs", precision="fp16")
    # Makers state memory in binary gigabytes.
    memory_bytes = int(hardware.memory_gb * 2**30) if hardware.memory_gb else None
    target = Target(hardware.name, memory_bytes=memory_bytes)
    if hardware == find(Hardware, NCS2):
        why = "No limits are published for this stick. The first stick's are under the target ncs."
        return replace(target, precision="fp16", no_memory=why)
    return target


def find_target(name: str, memory_bytes: int | None = None, role: Role = Role.STAFF) -> Target:
    """Returns the target of this name, or raises ValueError if the role knows of none.

    `memory_bytes` replaces the catalogue's figure.
    """
    hardware = find_visible_hardware(role, name) if name.isprintable() else None
    if ethos := _ETHOS.fullmatch(name_key(name)):
        why = "Its memory is chosen by whoever designs the chip, so give it yourself."
        target = Target(f"Ethos-U{ethos[1] or ''}", precision="int8", no_memory=why)
    elif hardware:
        target = target_of(hardware)
    else:
        raise ValueError(
            f"{name[:200]!r} is not known. Name hardware from the catalogue, such as ncs, "
            "jetson-nano or t4, or else ethos-u55, ethos-u65 or ethos-u85."
        )
    if memory_bytes and target.rules == "ncs":
        raise ValueError("The stick has limits of its own, so leave out the memory.")
    return replace(target, memory_bytes=memory_bytes) if memory_bytes else target


def target_names(among: QuerySet[Hardware]) -> list[str]:
    with_memory = among.exclude(memory_gb=None).values_list("name", flat=True)
    return [NCS, *ETHOS, *with_memory]
