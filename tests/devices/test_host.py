import pytest

from runners.devices.base import DeviceWatcher
from tests.devices.stand_ins import computer, rapl_zone, write


def test_packages_are_summed_across_a_wrap_and_nothing_is_counted_twice(root, find):
    zones = {"0": "package-0", "1": "package-1", "0:0": "core", "0:1": "dram", "2": "psys"}
    for number, name in zones.items():
        rapl_zone(root, number, name, 95_000_000)
    cpu = find("cpu")
    sensor = cpu.power_sensor()
    before_j = sensor.read()
    for number, name in zones.items():
        rapl_zone(root, number, name, 5_000_000 if number == "0" else 99_000_000)
    assert (sensor.read() - before_j, sensor.scope) == (10 + 4, "chip")
    assert (cpu.environment()["power_rails"], cpu.advice()) == (["package-0", "package-1"], [])


def test_a_slice_is_not_charged_for_the_whole_package(root, find):
    rapl_zone(root, 0, "package-0", 5)
    computer(root, flags="hypervisor")
    assert find("cpu").power_sensor() is None
    assert "only part of it" in find("cpu").advice()[0]


def test_an_unreadable_counter_is_no_sensor_and_says_how_to_open_it(root, find):
    rapl_zone(root, 0, "package-0", "")
    assert DeviceWatcher(find("cpu")).busy_s == 0
    assert "chmod" in find("cpu").advice()[0]


@pytest.mark.parametrize(
    ("files", "fix"),
    [
        ({"sys/devices/system/cpu/cpu0/cpufreq/scaling_governor": "powersave"}, "echo performance"),
        ({"sys/fs/cgroup/cpu.max": "50000 100000"}, "--cpuset-cpus"),
    ],
)
def test_a_setting_that_spoils_timing_comes_with_its_fix(root, find, files, fix):
    write(root, files)
    (advice,) = find("cpu").advice()
    assert fix in advice


def test_a_quota_that_can_never_bind_is_no_trouble(root, find):
    write(root, {"sys/fs/cgroup/cpu.max": "900000000 100000"})
    assert find("cpu").advice() == []


@pytest.mark.parametrize(("after", "warnings"), [(3, 0), (4, 1)])
def test_only_throttling_during_the_run_is_a_warning(root, find, after, warnings):
    counter = "sys/devices/system/cpu/cpu0/thermal_throttle/core_throttle_count"
    write(root, {counter: 3})
    with DeviceWatcher(find("cpu")) as watch:
        write(root, {counter: after})
    assert len(watch.warnings()) == warnings


@pytest.fixture
def pi(root, find):
    write(root, {"proc/device-tree/compatible": "raspberrypi,4-model-b\0brcm,bcm2711\0"})
    return find("cpu")


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [
        ("0x0", "0x0", None),
        ("0x0", "0x50000", "undervoltage during the run"),
        ("0x0", "0xe0008", "heat during the run"),
        ("0x50000", "0x50005", "undervoltage during the run"),
        ("0x50000", "0x50000", "undervoltage since it booted, and perhaps"),
    ],
)
def test_a_pis_throttling_is_compared_before_and_after(pi, program, before, after, said):
    program("vcgencmd", f"throttled={before}")
    with DeviceWatcher(pi) as watch:
        program("vcgencmd", f"throttled={after}")
    assert [said in warning for warning in watch.warnings()] == ([True] if said else [])
    assert watch.state() == {"throttle_flags": after}


def test_a_pi_without_vcgencmd_falls_back_on_sysfs_or_says_so(root, pi):
    assert "Install vcgencmd" in pi.advice()[0]
    write(root, {"sys/devices/platform/soc/soc:firmware/get_throttled": "50005"})
    assert "stronger power supply" in pi.advice()[0]
