"""The stage that an agent reports is the one that it is in."""

import queue
from types import SimpleNamespace

from runners.agent import heartbeat as pulse
from runners.protocol.job import Orders


def test_a_stage_that_follows_another_closely_does_not_wait_for_the_next_beat(monkeypatch):
    monkeypatch.setattr(pulse, "_LONGEST_PERIOD_S", 3600)
    stages = queue.Queue()

    def heartbeat(attempt, beat, timeout_s):
        stages.put(beat.stage)
        return Orders(proceed=True)

    with pulse.Pulse(SimpleNamespace(heartbeat=heartbeat), "attempt", 4 * 3600) as beating:
        beating.report("downloading")
        assert stages.get(timeout=60) == "downloading"
        beating.report("timing")
        assert stages.get(timeout=60) == "timing"
