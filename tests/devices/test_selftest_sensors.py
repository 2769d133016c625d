import pytest

from runners.commands.selftest.command import check_sensors
from runners.devices.base import DeviceWatcher
from runners.tool_output.tegrastats import tegrastats_powers_w


@pytest.mark.parametrize(
    ("nvidia_smi", "verdict"), [("51.5", "pass"), ("80", "fail"), ("[N/A]", "unchecked")]
)
def test_a_gpus_sensors_are_compared_with_nvidia_smi(
    find, nvml, program, monkeypatch, nvidia_smi, verdict
):
    nvml(temperature_c=50)
    program("nvidia-smi", nvidia_smi)
    # The real window lasts seconds, and test_watch.py covers the mean over it.
    monkeypatch.setattr("runners.devices.base.PowerSensor.busy_s", 0.2)
    monkeypatch.setattr(DeviceWatcher, "power_w", lambda *_: 50)
    outcomes = {outcome.test: outcome.verdict for outcome in check_sensors(find("cuda"))}
    assert outcomes == {"power": verdict, "temperature": verdict}


def test_tegrastats_rails_are_summed_with_or_without_units():
    log = (
        "RAM 900/7000MB CPU [3%@729] GPU@41C GPU 1000/900 CPU 500/450 SOC 250/250\n"
        "RAM 900/7000MB GPU 2000mW/1500mW CPU 500mW/450mW SOC 250mW/250mW\n"
        "RAM 900/7000MB GPU 2000mW/15"
    )
    assert tegrastats_powers_w(log, ["GPU", "CPU"]) == [1.5, 2.5]
