from runners.agent.inventory import machine_key
from tests.devices.stand_ins import jetson


def test_boards_flashed_from_one_image_are_different_machines(tmp_path):
    for serial in "12":
        jetson(tmp_path / serial, "orin nano", serial=serial)
    assert machine_key(tmp_path / "1") != machine_key(tmp_path / "2")
