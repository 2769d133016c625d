import threading
import time

import pytest

from runners.devices.base import Device, DeviceWatcher, PowerSensor, mean_power_w


def sensor(*, counts_energy=False, lag_s=0):
    return PowerSensor("board", lambda: None, counts_energy, min_span_s=2, lag_s=lag_s)


def test_power_is_weighted_by_time_and_leaves_out_idling():
    readings = [(0, 1), (10, 20), (11, 20), (14, 40), (15, 1)]
    assert mean_power_w(sensor(), readings, [10, 14]) == (20 + 3 * 30) / 4


def test_readings_that_still_average_in_the_idle_time_are_left_out():
    readings = [(10, 10), (10.5, 55), (11, 100), (12, 100), (14, 100)]
    assert mean_power_w(sensor(lag_s=1), readings, [10, 14]) == 100


def test_a_counter_gives_its_rise_over_the_time_between_readings():
    readings = [(9, 0), (10.5, 1000), (13.5, 1150), (15, 1151)]
    assert mean_power_w(sensor(counts_energy=True), readings, [10, 14]) == 50


@pytest.mark.parametrize(
    ("readings", "window_s"),
    [
        pytest.param([], [0, 9], id="no readings"),
        pytest.param([(0, 1), (1, 50)], [0, 1], id="too short"),
        pytest.param([(0, 1), (3, 50)], [0, 60], id="the sensor stopped answering"),
        pytest.param([(0, 7), (3, 7)], [0, 3], id="a counter that is stuck"),
        pytest.param([(0, 7), (1, 0), (3, 90)], [0, 3], id="a counter that was reset"),
        pytest.param([(0, 1), (2, 2), (1, 3), (3, 4)], [0, 3], id="a clock set back"),
    ],
)
def test_power_that_was_not_measured_is_none_and_never_zero(readings, window_s):
    assert mean_power_w(sensor(counts_energy=True), readings, window_s) is None


def test_a_device_with_nothing_to_sample_costs_no_thread(find):
    with DeviceWatcher(find("cpu")) as watch:
        assert "watch" not in [thread.name for thread in threading.enumerate()]
    assert (watch.busy_s, watch.power_scope, watch.power_w([0, 1e12])) == (0, None, None)
    assert (watch.warnings(), watch.state()) == ([], {})


def test_a_watch_samples_past_a_failed_reading_and_stops_with_its_block(monkeypatch):
    script, done = iter([(100, 8.0), (101, None), (102, 8.0), (103, 8.0)]), threading.Event()

    def read():
        now_s, power_w = next(script, (104, None))
        monkeypatch.setattr(time, "time", lambda: now_s)
        if now_s == 104:
            done.set()
        return power_w

    device = Device("npu", 0, "Chip", "f")
    device.power_sensor = lambda: PowerSensor("chip", read, False, min_span_s=2, period_s=0.001)
    with pytest.raises(KeyboardInterrupt), DeviceWatcher(device) as watch:  # noqa: PT012
        done.wait(60)
        raise KeyboardInterrupt
    assert "watch" not in [thread.name for thread in threading.enumerate()]
    assert (watch.power_w([100, 104]), watch.power_scope, watch.busy_s) == (8, "chip", 3)
