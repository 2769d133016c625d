import re
import shutil
from pathlib import Path

import pytest

from runners.devices.base import DeviceWatcher
from runners.devices.discovery import find_devices
from runners.errors import RunnerError
from tests.devices.stand_ins import jetson, write

RECORDED = Path(__file__).resolve().parents[3] / "shared/data/tool-output/tegrastats"
AGX_XAVIER = dict.fromkeys(["GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"], 1000)
AGX_ORIN = {"VDD_GPU_SOC": 9000, "VDD_CPU_CV": 2000, "VIN_SYS_5V0": 5000, "VDDQ_VDD2_1V8AO": 1500}


@pytest.mark.parametrize(
    ("board", "dla_cores", "capability", "jetpack"),
    [
        ("nano", 0, [5, 3], "4.6"),
        ("tx2", 0, [6, 2], "4.5"),
        ("xavier nx", 2, [7, 2], "5.1"),
        ("orin nano super", 0, [8, 7], "6.2"),
        ("orin nx 8gb", 1, [8, 7], "5.1"),
        ("agx orin", 2, [8, 7], "6.1"),
        ("thor", 0, [11, 0], "7"),
    ],
)
def test_a_boards_devices_are_one_product(root, nvml, board, dla_cores, capability, jetpack):
    jetson(root, board)
    nvml("Orin (nvgpu)")
    devices = find_devices(root)
    assert [d.label for d in devices] == ["cpu", "cuda:0", "dla:0", "dla:1"][: 2 + dla_cores]
    assert len({device.hardware_name for device in devices}) == 1
    assert devices[-1].for_worker()["compute_capability"] == capability
    assert devices[-1].environment()["jetpack"] == jetpack


def test_boards_flashed_from_one_image_differ(root, find):
    jetson(root, "nano", serial="1")
    first = find("cuda").fingerprint
    jetson(root, "nano", serial="2")
    assert find("cuda").fingerprint != first


def test_a_container_that_masks_the_device_tree_still_finds_the_gpu(root, find):
    write(root, {"sys/devices/soc0/family": "Tegra", "sys/devices/soc0/soc_id": 35})
    assert find("cuda").hardware_name == "NVIDIA Jetson (unknown tegra234 module)"
    assert "systempaths" in " ".join(find("cuda").advice())


def test_a_hidden_gpu_stays_hidden(root, find, monkeypatch):
    jetson(root, "nano")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(RunnerError, match="hides the GPU"):
        find("cuda")


def test_the_release_comes_from_dpkg_when_its_file_is_missing(root, find, program):
    jetson(root, "nano")
    (root / "etc/nv_tegra_release").unlink()
    assert find("cuda").environment()["l4t"] is None
    program("dpkg-query", "32.4.4-20201027211332")
    assert find("cuda").environment()["l4t"] == "32.4.4"


@pytest.mark.parametrize(
    ("board", "rails_mw", "power_w"),
    [
        ("nano", {"POM_5V_IN": 4000, "POM_5V_GPU": 1500, "POM_5V_CPU": 900}, 4),
        ("tx2", {"VDD_SYS_GPU": 2000, "VDD_SYS_SOC": 900, "VDD_MUX": 9000, "VDD_IN": 7000}, 7),
        ("agx xavier", AGX_XAVIER, 6),
        ("orin nx 8gb", {"VDD_IN": 12000, "VDD_CPU_GPU_CV": 4000, "VDD_SOC": 2000}, 12),
        ("agx orin", AGX_ORIN, 16),
    ],
)
def test_each_watt_of_a_module_is_counted_once(root, find, board, rails_mw, power_w):
    jetson(root, board, rails_mw)
    sensor = find("cuda").power_sensor()
    assert (sensor.read(), sensor.scope) == (pytest.approx(power_w), "board")


def test_thor_measures_the_whole_system(root, find):
    jetson(root, "thor", {"VDD_GPU": 5000})
    chip = {"name": "ina238", "hwmon/hwmon5/power1_input": 31_000_000}
    write(root / "sys/bus/i2c/devices/2-0044", chip)
    sensor = find("cuda").power_sensor()
    assert (sensor.read(), sensor.scope) == (pytest.approx(31), "system")


@pytest.mark.parametrize(
    ("log", "board"),
    [("nano", "nano"), ("xavier-nx", "xavier nx"), ("orin-8gb-two-lines", "orin nano")],
)
def test_the_rails_of_real_boards_give_their_input_power(root, find, log, board):
    if not RECORDED.exists():
        pytest.skip("no recorded tegrastats output")
    line = (RECORDED / f"{log}.log").read_text().splitlines()[1]
    rails_mw = {n: int(mw) for n, mw in re.findall(r"((?:POM|VDD)_\w+) (\d+)(?:mW)?/", line)}
    jetson(root, board, rails_mw)
    power_w = find("cuda").power_sensor().read()
    assert power_w == pytest.approx(max(rails_mw.values()) / 1000, abs=0.005)


def test_part_of_the_rails_never_passes_for_the_module(root, find):
    jetson(root, "agx orin", AGX_ORIN)
    sensor = find("cuda").power_sensor()
    (root / "sys/bus/i2c/devices/7-0040/hwmon/hwmon4/curr2_input").unlink()
    assert (sensor.read(), find("cuda").power_sensor()) == (None, None)
    assert "chmod -R a+rX /sys/bus/i2c/devices/7-0040/" in find("cuda").advice()[0]


def test_a_board_with_no_sensor_says_so(root, find):
    jetson(root, "nano 2gb")
    assert DeviceWatcher(find("cuda")).power_scope is None
    assert "no power sensor" in find("cuda").advice()[0]


def test_the_power_mode_comes_from_nvpmodel_or_else_its_files(root, find, program):
    jetson(root, "xavier nx")
    assert find("dla").options() == {}
    modes = "# < POWER_MODEL ID=8 NAME=example >\n< POWER_MODEL ID=8 NAME=MODE_20W_6CORE >"
    write(root, {"var/lib/nvpmodel/status": "pmode:0008 fmode:quiet", "etc/nvpmodel.conf": modes})
    assert find("dla").options() == {"power_mode": "MODE_20W_6CORE"}
    program("nvpmodel", "NV Fan Mode:quiet\nNV Power Mode: MODE_15W_2CORE\n0")
    assert find("cpu").options() == {"power_mode": "MODE_15W_2CORE"}
    assert find("cpu").environment()["power_mode_id"] == 0


@pytest.mark.parametrize(
    ("cpu_min", "gpu_min", "locked"), [(9, 9, True), (1, 9, False), (9, 1, False), (9, "", None)]
)
def test_clocks_are_locked_only_if_all_that_are_online_are(root, find, cpu_min, gpu_min, locked):
    jetson(root, "agx xavier")
    cpus = root / "sys/devices/system/cpu"
    write(cpus / "cpu0/cpufreq", {"scaling_min_freq": cpu_min, "scaling_max_freq": 9})
    write(cpus / "cpu5", {"online": 0})
    write(root / "sys/class/devfreq/15340000.vic", {"min_freq": 1, "max_freq": 9})
    write(root / "sys/class/devfreq/17000000.gv11b", {"min_freq": gpu_min, "max_freq": 9})
    gpu = find("cuda")
    assert gpu.environment()["clocks_locked"] is locked
    assert gpu.options() == ({"clocks": "locked"} if locked else {})
    assert ("jetson_clocks" in " ".join(gpu.advice())) == (locked is False)


def test_false_temperatures_and_a_running_fan_are_ignored(root, find):
    jetson(root, "nano")
    thermal = root / "sys/devices/virtual/thermal"
    zones = {"GPU-therm": 48500, "PMIC-Die": 100000, "cv0-thermal": -256000, "asleep": ""}
    for number, (name, temperature) in enumerate(zones.items()):
        write(thermal / f"thermal_zone{number}", {"type": name, "temp": temperature})
    write(thermal / "cooling_device0", {"type": "pwm-fan", "cur_state": 3})
    with DeviceWatcher(find("cuda")) as watch:
        pass
    assert (watch.state()["temperature_max_c"], watch.warnings()) == (48.5, [])
    shutil.rmtree(thermal / "thermal_zone0")
    shutil.rmtree(thermal / "thermal_zone1")
    with DeviceWatcher(find("cuda")) as watch:
        pass
    assert watch.state()["temperature_max_c"] is None


def test_heat_and_supply_alarms_during_a_run_are_warnings(root, find):
    jetson(root, "orin nano")
    cooler = {"type": "devfreq-17000000.gpu", "cur_state": 2}
    write(root / "sys/devices/virtual/thermal/cooling_device1", cooler)
    write(root, {"sys/class/hwmon/hwmon3/oc3_event_cnt": 7})
    with DeviceWatcher(find("cuda")) as watch:
        write(root, {"sys/class/hwmon/hwmon3/oc3_event_cnt": 9})
    heat, supply = watch.warnings()
    assert "heat" in heat and "undervoltage" in supply
    assert "stronger power supply" in find("cuda").advice()[-1]


@pytest.mark.parametrize(("before", "after", "was_shared"), [(30, 0, False), (0, 990, True)])
def test_a_gpu_that_is_busy_without_our_worker_is_shared(root, find, before, after, was_shared):
    jetson(root, "nano")
    gpu = root / "sys/class/devfreq/57000000.gpu"
    write(gpu, {"device/load": before})
    with DeviceWatcher(find("cuda")) as watch:
        write(gpu, {"device/load": after})
    assert watch.was_shared() == was_shared
