"""Describes the Ethos-U accelerators and the memories around them.

The figures are from Vela 5.2: `architecture_features.py` and `config_files/Arm/vela.ini`.
"""

from dataclasses import dataclass
from typing import Literal

# These are Vela's memory modes, which say where activations and weights are stored.
MemoryMode = Literal["shared_sram", "dedicated_sram", "sram_only"]


@dataclass(frozen=True)
class Accelerator:
    """One Ethos-U configuration.

    Each core computes `unit` (height, width) outputs of 8 channels at once. Its internal buffer is
    split between accumulators and input. Each of `splits` is one way to do that: how many outputs,
    and how many bytes of input, a block may then have.
    """

    cores: int
    unit: tuple[int, int]
    splits: tuple[tuple[int, int], ...]

    @property
    def macs_per_cycle(self) -> int:
        return self.cores * self.unit[0] * self.unit[1] * 64


_SPLITS_OF_48_KIB = ((4096, 4096), (2048, 12288))
ACCELERATORS = {
    "ethos-u55-128": Accelerator(1, (1, 2), ((2048, 2048), (1024, 6144))),
    "ethos-u55-256": Accelerator(1, (2, 2), _SPLITS_OF_48_KIB),
    "ethos-u65-256": Accelerator(1, (2, 2), _SPLITS_OF_48_KIB),
    "ethos-u65-512": Accelerator(2, (2, 2), _SPLITS_OF_48_KIB),
}


@dataclass(frozen=True)
class Memory:
    bytes_per_cycle: float
    burst_bytes: int
    read_latency_cycles: int
    write_latency_cycles: int

    def cycles_for(self, size_bytes: float, run_bytes: float) -> float:
        """Returns the cycles to transfer `size_bytes` in contiguous runs of `run_bytes`.

        A run that is shorter than a burst still takes a whole burst.
        """
        return size_bytes * max(1, self.burst_bytes / run_bytes) / self.bytes_per_cycle


@dataclass(frozen=True)
class System:
    """An accelerator with its clock and memories.

    `external` is flash or DRAM. `cache_kib` applies only with dedicated SRAM.
    """

    accelerator: str
    clock_mhz: float
    memory_mode: MemoryMode
    sram: Memory
    external: Memory
    cache_kib: int = 384
    weight_buffering: bool = True


@dataclass(frozen=True)
class Preset:
    """A ready-made system. `system_config` is Vela's name for its memories."""

    title: str
    system_config: str
    system: System


_U55_SRAM, _U65_SRAM = Memory(8, 32, 32, 32), Memory(16, 32, 32, 32)
PRESETS = {
    "u55-high-end": Preset(
        "U55-128 with flash",
        "Ethos_U55_High_End_Embedded",
        System("ethos-u55-128", 500, "shared_sram", _U55_SRAM, Memory(1, 128, 64, 0)),
    ),
    "u55-deep-embedded": Preset(
        "U55-256 with slow flash",
        "Ethos_U55_Deep_Embedded",
        System("ethos-u55-256", 200, "shared_sram", _U55_SRAM, Memory(0.5, 128, 64, 0)),
    ),
    "u65-mid-end": Preset(
        "U65-512 with weights in DRAM",
        "Ethos_U65_Mid_End",
        System("ethos-u65-512", 500, "shared_sram", _U65_SRAM, Memory(7.5, 128, 500, 250)),
    ),
    "u65-high-end": Preset(
        "U65-256 with all in DRAM",
        "Ethos_U65_High_End",
        System("ethos-u65-256", 1000, "dedicated_sram", _U65_SRAM, Memory(3.75, 128, 500, 250)),
    ),
}
# This is the default because every memory parameter has an effect in it.
DEFAULT_PRESET = "u65-high-end"
