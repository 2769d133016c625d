"""Provides a made-up computer, on which the tests discover stand-ins for devices."""

import os
import runpy
import sys
import types

import pytest

from runners.devices.discovery import find_devices, select_device
from tests.devices import stand_ins


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a program on the path that prints this text, or fails if there is none."""
    folder = tmp_path / "bin"
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(name, text=None):
        body = "exit 1" if text is None else f"printf '{text}\\n'"
        stand_ins.write(folder, {name: f"#!/bin/sh\n{body}"})
        (folder / name).chmod(0o755)

    return install


@pytest.fixture
def nvml(tmp_path, monkeypatch):
    """Gives this process a stand-in NVML, or changes what it says."""

    def install(*arguments, **facts):
        stand_ins.nvml_variables(tmp_path / "nvml", *arguments, **facts)
        module = types.ModuleType("pynvml")
        vars(module).update(runpy.run_path(str(tmp_path / "nvml/pynvml.py")))
        monkeypatch.setitem(sys.modules, "pynvml", module)

    return install


@pytest.fixture
def root(tmp_path, monkeypatch, program, nvml):
    """Provides the root folder of a plain computer, and hides the real one's devices."""
    for name in ("nvpmodel", "vcgencmd", "dpkg-query"):
        program(name)
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
        monkeypatch.delenv(name, raising=False)
    nvml(init_error="Library Not Found")
    stand_ins.computer(tmp_path / "root")
    return tmp_path / "root"


@pytest.fixture
def find(root):
    return lambda text: select_device(text, find_devices(root), root)
