"""Each of these tests runs only on a machine that has the device."""

import json
import time

import pytest

from runners.devices.base import DeviceWatcher
from runners.devices.discovery import FINDERS, find_devices, why_absent


@pytest.fixture(params=FINDERS)
def device(request):
    found = [device for device in find_devices() if device.kind == request.param]
    return found[0] if found else pytest.skip(why_absent(request.param))


def test_a_real_device_describes_itself(device):
    assert "unknown" not in device.hardware_name.lower()
    json.dumps([device.environment(), device.for_worker(), device.options(), device.advice()])
    if device.kind in ("cuda", "dla"):
        assert device.for_worker()["compute_capability"] >= [3, 0]


def test_a_real_sensor_gives_a_believable_power(device):
    with DeviceWatcher(device) as watch:
        if not watch.busy_s:
            pytest.skip(f"{device.label} has no power sensor that can be read")
        from_s = time.time()
        time.sleep(watch.busy_s)
        until_s = time.time()
    assert 0.1 < watch.power_w([from_s, until_s]) < 2000
