"""The stage that an agent reports is the one that it is in."""

import queue
from types import SimpleNamespace

from runners.agent import heartbeat
from runners.protocol.job import Orders


def test_a_stage_that_follows_another_closely_does_not_wait_for_the_next_beat(monkeypatch):
    monkeypatch.setattr(heartbeat, "_LONGEST_PERIOD_S", 3600)
    stages = queue.Queue()

    def send(attempt, beat, timeout_s):
        stages.put(beat.stage)
        return Orders(proceed=True)

    with heartbeat.HeartbeatSender(SimpleNamespace(heartbeat=send), "attempt", 4 * 3600) as sender:
        sender.report("downloading")
        assert stages.get(timeout=60) == "downloading"
        sender.report("timing")
        assert stages.get(timeout=60) == "timing"
