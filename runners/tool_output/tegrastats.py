"""Reads a Jetson's power rails from tegrastats, and knows which add up to the module's power."""

import re
from typing import TYPE_CHECKING, Dict, List, Tuple

if TYPE_CHECKING:
    from runners.protocol.result import PowerScope

# For each SoC, the sets of rails that cover a module once. Every other rail lies inside one of
# these, as VDDQ_VDD2_1V8AO does in VIN_SYS_5V0, or belongs to the carrier board.
MODULE_RAILS: Dict[str, List[Tuple[str, ...]]] = {
    "tegra210": [("POM_5V_IN",), ("VDD_IN",)],
    "tegra186": [("VDD_IN",)],
    "tegra194": [("GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"), ("VDD_IN",)],
    "tegra234": [("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"), ("VDD_IN",)],
    "tegra264": [("VIN",)],
}


def scope_of(first_rail: str) -> "PowerScope":
    """Says what a set of rails covers. Thor's one rail feeds the carrier board too."""
    return "system" if first_rail == "VIN" else "board"


def tegrastats_powers_w(log: str, rails: List[str]) -> List[float]:
    """Sums the rails on each line. A rail is written `VDD_IN 4100mW/4000mW`, or without units."""
    powers_w = []
    for line in log.splitlines():
        readings_mw = dict(re.findall(r"(\w+) (\d+)(?:mW)?/\d+", line))
        if rails and all(rail in readings_mw for rail in rails):
            powers_w.append(sum(int(readings_mw[rail]) for rail in rails) / 1000)
    return powers_w
