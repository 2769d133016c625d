"""The names that the runner detects must find the right hardware, and so the right price."""

import pytest

from benchmarks_site.catalog.lookup import find_entry
from benchmarks_site.catalog.models import Hardware
from runners.devices.cpu import detect_cpu
from runners.devices.jetson.device import MODULES, detect_board
from runners.devices.myriad import find_sticks
from tests.devices import stand_ins

pytestmark = pytest.mark.django_db


def entry(name):
    return getattr(find_entry(Hardware, name), "name", None)


@pytest.mark.parametrize(
    ("reported", "name"),
    [
        ("Tesla K80", "NVIDIA K80 (one chip)"),
        ("Tesla P100-PCIE-16GB", "NVIDIA P100 PCIe 16GB"),
        ("Tesla V100-SXM2-32GB", "NVIDIA V100 SXM2 32GB"),
        ("NVIDIA Tesla V100-SXM2-16GB", "NVIDIA V100 SXM2 16GB"),
        ("Tesla T4", "NVIDIA T4"),
        ("NVIDIA A10G", "NVIDIA A10G"),
        ("NVIDIA A100-SXM4-40GB", "NVIDIA A100 SXM4 40GB"),
        ("NVIDIA A100-PCIE-40GB", "NVIDIA A100 PCIe 40GB"),
        ("NVIDIA A100 80GB PCIe", "NVIDIA A100 PCIe 80GB"),
        ("NVIDIA H100 80GB HBM3", "NVIDIA H100 SXM5 80GB"),
        ("NVIDIA H100 PCIe", "NVIDIA H100 PCIe 80GB"),
        ("GeForce GTX 1080 Ti", "NVIDIA GeForce GTX 1080 Ti"),
        ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", None),
        ("GRID T4-4Q", None),
    ],
)
def test_a_card_is_found_by_nvmls_name_and_a_part_of_one_is_not(reported, name):
    assert entry(reported) == name


@pytest.mark.parametrize(
    ("board", "name"),
    [
        ("nano", "Nano"),
        ("nano 2gb", "Nano 2GB"),
        ("tx2", "TX2"),
        ("tx2 nx", "TX2 NX"),
        ("xavier nx", "Xavier NX"),
        ("agx xavier", "AGX Xavier"),
        ("orin nano", "Orin Nano 8GB"),
        ("orin nano super", "Orin Nano Super"),
        ("orin nano 4gb super", "Orin Nano 4GB"),
        ("orin nx 8gb", "Orin NX 8GB"),
        ("orin nx 16gb super", "Orin NX 16GB"),
        ("agx orin", "AGX Orin"),
        ("thor", "AGX Thor"),
    ],
)
def test_a_jetson_is_its_module_whatever_its_carrier_calls_it(tmp_path, board, name):
    stand_ins.jetson(tmp_path, board)
    assert entry(detect_board(tmp_path).hardware_name) == f"NVIDIA Jetson {name}"


def test_every_module_is_a_board_of_its_own():
    entries = [find_entry(Hardware, f"NVIDIA Jetson {module}") for _, module, _ in MODULES]
    assert len(set(entries)) == len(MODULES) and {found.kind for found in entries} == {"board"}


@pytest.mark.parametrize(
    ("product", "name"),
    [
        ("2150", "Intel Neural Compute Stick"),
        ("2485", "Intel Neural Compute Stick 2"),
        ("f63b", None),
    ],
)
def test_a_stick_is_found_by_its_usb_id(tmp_path, product, name):
    stand_ins.stick(tmp_path, product)
    assert entry(find_sticks(tmp_path)[0].hardware_name) == name


@pytest.mark.parametrize(
    ("brand", "flags", "name"),
    [
        ("Intel(R) Atom(TM) Processor E3940 @ 1.60GHz", "", "Intel Atom x5-E3940"),
        ("11th Gen Intel(R) Core(TM) i7-11800H @ 2.30GHz", "", "Intel Core i7-11800H"),
        ("Intel(R) Xeon(R) Platinum 8380 CPU @ 2.30GHz", "", "Intel Xeon Platinum 8380"),
        ("Intel(R) Xeon(R) Platinum 8380 CPU @ 2.30GHz", "hypervisor", None),
    ],
)
def test_a_whole_cpu_is_found_and_a_slice_is_not(tmp_path, brand, flags, name):
    stand_ins.computer(tmp_path, brand, flags)
    assert entry(detect_cpu(tmp_path, {0}).hardware_name) == name


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("Raspberry Pi 3 Model B Plus Rev 1.3", "Raspberry Pi 3 B+"),
        ("Raspberry Pi 3 Model B Rev 1.2", None),
        ("Raspberry Pi 4 Model B Rev 1.4", "Raspberry Pi 4"),
        ("Raspberry Pi 5 Model B Rev 1.0", "Raspberry Pi 5"),
    ],
)
def test_a_raspberry_pi_is_found_by_its_device_tree(tmp_path, model, name):
    stand_ins.write(tmp_path, {"proc/device-tree/model": f"{model}\0"})
    assert entry(detect_cpu(tmp_path, {0}).hardware_name) == name
