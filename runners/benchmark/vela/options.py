"""Parses and checks the options that describe the system that Vela compiles for.

Vela silently ignores keys that it doesn't know, so they are refused here, as are the keys of a
memory that the system does not use.
"""

from __future__ import annotations

import argparse
import difflib
import re
from dataclasses import dataclass
from typing import Dict, Iterable, Mapping

from runners.errors import RunnerError
from runners.tool_output.vela import ACCELERATORS

Sections = Mapping[str, Dict[str, str]]

# Vela's own defaults: the accelerator, and each family's system and memory mode.
_DEFAULT_ACCELERATOR = "ethos-u55-256"
_DEFAULTS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("Ethos_U65_Client_Server", "Dedicated_Sram_384KB"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
_CHOICES = {
    "accelerator": ACCELERATORS,
    "optimise": ("Performance", "Size"),
    "weight_buffering": ("on", "off"),
}
# Their values are the sections of the installed Vela's configuration file.
_SECTIONS = {"system_config": "System_Config.", "memory_mode": "Memory_Mode."}
_MEMORIES = ("Sram", "Dram", "OffChipFlash")
_PER_MEMORY = {
    "clock_scale": (float, 0.001, 1),
    "burst_length": (int, 1, 4096),
    "read_latency": (int, 0, 100_000),
    "write_latency": (int, 0, 100_000),
    "max_reads": (int, 1, 1024),
    "max_writes": (int, 1, 1024),
    "ports_used": (int, 1, 4),
}
_NUMBERS: dict[str, tuple[type, float, float]] = {
    "core_clock": (int, 10**6, 10**10),
    "arena_cache_size": (int, 1024, 2**31 - 1),
    **{f"{memory}_{key}": rule for memory in _MEMORIES for key, rule in _PER_MEMORY.items()},
}
NAMES = {name.lower(): name for name in (*_CHOICES, *_SECTIONS, *_NUMBERS)}


def _match_ignoring_case(text: str, choices: Iterable[str]) -> str | None:
    return next((choice for choice in choices if choice.lower() == text.lower()), None)


def _parse_value(name: str, text: str) -> str:
    if name in _CHOICES:
        value, expected = (
            _match_ignoring_case(text, _CHOICES[name]),
            f"one of: {', '.join(_CHOICES[name])}",
        )
    elif name in _SECTIONS:
        value, expected = text if re.fullmatch(r"\w{1,60}", text) else None, "a name from vela.ini"
    else:
        kind, minimum, maximum = _NUMBERS[name]
        noun = "whole number" if kind is int else "number"
        value, expected = None, f"a {noun} from {minimum} to {maximum}"
        if re.fullmatch(r"\d*\.?\d+(e\d)?", text, re.ASCII) and minimum <= float(text) <= maximum:
            value = str(kind(float(text))) if kind(float(text)) == float(text) else None
    if value is None:
        raise argparse.ArgumentTypeError(f"{name}: {text!r} is not {expected}")
    return value


def parse_option(name: str, values: str) -> tuple[str, list[str]]:
    """Returns the name and values as Vela spells them."""
    known = NAMES.get(name.lower())
    if known is None:
        close_matches = difflib.get_close_matches(name.lower(), NAMES, 1)
        general = ", ".join(n for n in NAMES.values() if not n.startswith(_MEMORIES))
        raise argparse.ArgumentTypeError(
            f"vela has no option {name!r}. "
            + (f"Did you mean {NAMES[close_matches[0]]}? " if close_matches else "")
            + f"It has {general}, and MEMORY_KEY, where MEMORY is {', '.join(_MEMORIES)} "
            f"and KEY is {', '.join(_PER_MEMORY)}"
        )
    return known, list(
        dict.fromkeys(_parse_value(known, text.strip()) for text in values.split(","))
    )


@dataclass(frozen=True)
class VelaSetup:
    """This is one system to compile for.

    `options` tell results apart. `system` and `mode` hold every key that Vela is given.
    """

    accelerator: str
    options: dict[str, str]
    system: dict[str, str]
    mode: dict[str, str]

    @property
    def clock_hz(self) -> float:
        return float(self.system["core_clock"])

    def ini(self) -> str:
        """Returns the configuration file for Vela."""
        # The sections keep their names: under another, Vela doubles an Ethos-U55's bandwidth.
        lines = []
        for (name, prefix), keys in zip(_SECTIONS.items(), (self.system, self.mode)):
            lines += [f"[{prefix}{self.options[name]}]", *map("=".join, keys.items())]
        return "\n".join([*lines, ""])

    def flags(self) -> list[str]:
        return [
            *("--accelerator-config", self.accelerator),
            *("--system-config", self.options["system_config"]),
            *("--memory-mode", self.options["memory_mode"]),
            *("--optimise", self.options.get("optimise", "Performance")),
            *(["--disable-buffering"] if self.options.get("weight_buffering") == "off" else []),
        ]


def _keys_with_inherited(sections: Sections, name: str) -> dict[str, str]:
    keys = dict(sections[name])
    return (
        {**_keys_with_inherited(sections, keys.pop("inherit")), **keys}
        if "inherit" in keys
        else keys
    )


def make_setup(chosen_options: Mapping[str, str], sections: Sections) -> VelaSetup:
    """Returns the setup for one value of each option, as `parse_option` spells them."""
    options = dict(chosen_options)
    accelerator = options.pop("accelerator", _DEFAULT_ACCELERATOR)
    chosen_sections = []
    for (name, prefix), default in zip(_SECTIONS.items(), _DEFAULTS[accelerator.split("-")[1]]):
        known = [section[len(prefix) :] for section in sections if section.startswith(prefix)]
        text = options.get(name, default)
        section_name = _match_ignoring_case(text, known)
        if section_name is None:
            raise RunnerError(f"--option {name}: {text!r} is not one of: {', '.join(known)}")
        options[name] = section_name
        chosen_sections.append(_keys_with_inherited(sections, prefix + section_name))
    system, mode = chosen_sections
    memories = {
        area: system[f"{mode[f'{area}_mem_area'].lower()}_port"] for area in ("const", "arena")
    }
    system_name = f"{options['system_config']} with {options['memory_mode']}"
    if memories["arena"] == "OffChipFlash":
        raise RunnerError(
            f"--option memory_mode: {system_name} would write activations to flash. "
            "Choose Shared_Sram or Sram_Only, or a system_config with DRAM."
        )
    for name in filter(_NUMBERS.__contains__, options):
        memory = name.partition("_")[0]
        if memory in _MEMORIES and memory not in ("Sram", *memories.values()):
            raise RunnerError(f"--option {name} would do nothing: {system_name} uses no {memory}.")
        (mode if name == "arena_cache_size" else system)[name] = options[name]
    return VelaSetup(accelerator, options, system, mode)
