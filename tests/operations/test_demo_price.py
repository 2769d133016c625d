from dataclasses import replace
from unittest.mock import MagicMock

import pytest

from benchmarks_site.catalog.models import Price
from benchmarks_site.fleet.models import DevicePrice, Token
from benchmarks_site.operations.management.commands import demo
from benchmarks_site.operations.management.commands.demo import price_this_machine
from runners.devices.cpu import detect_cpu
from runners.devices.discovery import find_devices
from tests.devices import stand_ins

pytestmark = pytest.mark.django_db

CPU = replace(detect_cpu(), vcpus=8, is_arm=False)


@pytest.mark.parametrize(("is_arm", "usd"), [(False, 8 * 0.042246), (True, 8 * 0.0385)])
def test_this_one_device_is_assumed_to_cost_as_much_as_a_vm(is_arm, usd):
    for _ in range(2):
        quote = price_this_machine(replace(CPU, is_arm=is_arm), None)
    assert (quote.usd, quote.assumed) == (pytest.approx(usd), True)
    assert DevicePrice.objects.count() == 1
    assert not Price.objects.filter(shipped=False).exists()


def test_a_given_price_wins_even_if_dearer_and_stands_on_later_runs():
    price_this_machine(CPU, None)
    assert price_this_machine(CPU, 5).usd == 5
    quote = price_this_machine(CPU, None)
    assert (quote.usd, quote.assumed) == (5, False)


def test_a_jetsons_price_goes_to_the_board_that_its_runner_reports(tmp_path):
    stand_ins.computer(tmp_path)
    stand_ins.jetson(tmp_path, "nano")
    board = find_devices(tmp_path)[0]
    price_this_machine(CPU, 1, board)
    priced = DevicePrice.objects.get().device
    assert "Jetson" in priced.hardware.name
    assert priced.fingerprint == board.fingerprint != CPU.fingerprint


def test_the_demos_token_is_revoked_and_keeps_its_last_use(monkeypatch, client):
    def start_runner(command, env):
        headers = {"Authorization": f"Token {env['PARETOBOARD_TOKEN']}"}
        client.get("/api/v1/runners/", headers=headers)
        return MagicMock()

    monkeypatch.setattr(demo.subprocess, "Popen", start_runner)
    demo.measure_this_machine("http://testserver")
    token = Token.objects.get()
    assert token.revoked and token.last_used_at
