"""This machine's CPU: its name as hardware, and how much of it this process may use."""

from __future__ import annotations

import contextlib
import math
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runners.devices.system import (
    ROOT,
    fingerprint,
    machine_id,
    memory_bytes,
    program_output,
    read_text,
)
from runners.worker.cpu_use import usable_cpu_ids

# Words that hypervisors and clouds put in the firmware's names for the vendor and the product.
_HYPERVISORS = re.compile(
    r"qemu|kvm|xen|vmware|virtual|parallels|bhyve|openstack|cloud|ec2|google|hetzner|scaleway",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Cpu:
    hardware_name: str
    fingerprint: str
    # Logical CPUs that this process may use, which a container's quota can make fractional.
    vcpus: float
    # Physical cores among them, less a Mac's efficiency cores. More threads only compete.
    default_threads: int
    is_arm: bool
    environment: dict[str, Any]
    # A virtual machine, or only some of the CPUs: others share the package.
    is_slice: bool = False
    # Only a quota that binds: one below the number of CPUs that the process may run on.
    quota_cpus: float | None = None


def _first_processor(root: Path) -> dict[str, str]:
    fields: dict[str, str] = {}
    for line in read_text(root / "proc/cpuinfo").splitlines():
        name, _, value = line.partition(":")
        fields.setdefault(name.strip(), value.strip())
    return fields


def _brand(root: Path, info: dict[str, str]) -> str:
    board = read_text(root / "proc/device-tree/model")
    if board:
        return re.sub(r" Rev [\d.]+$", "", board)
    brand = info.get("model name", "")
    if not brand and platform.system() == "Darwin":
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            brand = subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True)
    if not brand and "CPU part" in info:
        brand = f"Arm CPU {info.get('CPU implementer', '')} part {info['CPU part']}"
    else:
        brand = re.sub(
            r"\((R|TM)\)|\bCPU\b|@.*|\b\d+-Core\b|\bProcessor\b|\b\d+th Gen\b", "", brand
        )
    brand = " ".join(brand.split()) or f"{platform.machine()} CPU"
    # Clouds hide the model number, and one name must not cover several generations.
    if not re.search(r"\d", brand) and "cpu family" in info:
        brand += f" family {info['cpu family']} model {info.get('model', '?')}"
    return brand


def _quota_cpus(root: Path) -> float | None:
    """The tightest cgroup limit on this process, in CPUs."""
    cgroups = root / "sys/fs/cgroup"
    own = re.search(r"^0::/(.*)$", read_text(root / "proc/self/cgroup"), re.MULTILINE)
    nested = Path(own.group(1) if own else "")
    limits = [
        read_text(cgroups / folder / "cpu.max").split() for folder in (nested, *nested.parents)
    ]
    limits.append([read_text(cgroups / f"cpu/cpu.cfs_{name}_us") for name in ("quota", "period")])
    quotas = [int(x[0]) / int(x[1]) for x in limits if len(x) == 2 and all(map(str.isdigit, x))]
    return min(quotas, default=None)


def _is_bare_metal(root: Path) -> bool:
    """Says whether the firmware names a real machine. Small hypervisors give no name at all."""
    folder = root / "sys/class/dmi/id"
    vendor, product = read_text(folder / "sys_vendor"), read_text(folder / "product_name")
    is_named_virtual = _HYPERVISORS.search(f"{vendor} {product}") and ".metal" not in product
    return bool(product) and not is_named_virtual


def _mac_efficiency_cores() -> int:
    """Counts a Mac's slow cores. A thread on one of them would hold up all the others."""
    if platform.system() != "Darwin":
        return 0
    facts = dict(re.findall(r"^hw\.(\S+): (.*)$", program_output("sysctl", "hw"), re.MULTILINE))
    slow_levels = [key.partition(".")[0] for key, value in facts.items() if value == "Efficiency"]
    return sum(int(facts.get(f"{level}.physicalcpu", 0)) for level in slow_levels)


def detect_cpu(root: Path = ROOT, cpu_ids: set[int] | None = None) -> Cpu:
    cpu_ids = cpu_ids or usable_cpu_ids()
    info = _first_processor(root)
    brand = _brand(root, info)
    quota_cpus = _quota_cpus(root)
    vcpus = round(min(len(cpu_ids), quota_cpus or math.inf), 2)

    system = root / "sys/devices/system/cpu"
    cores = {read_text(system / f"cpu{i}/topology/thread_siblings_list") or i for i in cpu_ids}
    present = len(re.findall(r"^processor\s*:", read_text(root / "proc/cpuinfo"), re.MULTILINE))
    # Arm guests have no hypervisor flag, and no Arm board lacks a device tree.
    is_arm_server = brand.startswith("Arm CPU")
    has_flag = "hypervisor" in info.get("flags", "").split()
    virtual = has_flag or (is_arm_server and not _is_bare_metal(root))
    is_slice = virtual or vcpus < present
    # An Arm server's brand names only the design of its cores, so their number tells chips apart.
    count = f" ({vcpus:g} vCPU{'' if vcpus == 1 else 's'})"
    name = brand + count if is_slice or is_arm_server else brand

    return Cpu(
        hardware_name=name,
        fingerprint=fingerprint(machine_id(root), name),
        vcpus=vcpus,
        default_threads=max(1, min(len(cores) - _mac_efficiency_cores(), int(vcpus))),
        is_arm=platform.machine().lower().startswith(("arm", "aarch")),
        environment={
            "os": platform.platform(),
            "cpu": brand,
            "cpus_usable": vcpus,
            "cpu_cores_usable": len(cores),
            "cpu_quota": quota_cpus or "none found",
            "cpu_governor": read_text(system / "cpu0/cpufreq/scaling_governor") or None,
            "virtual_machine": virtual if info else None,
            "memory_bytes": memory_bytes(root),
        },
        is_slice=is_slice,
        quota_cpus=quota_cpus if vcpus < len(cpu_ids) else None,
    )
