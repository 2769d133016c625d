import subprocess

from tests.support import needs
from tests.support.processes import ROOT


def test_systemd_finds_no_fault_in_the_unit():
    unit = ROOT / "deploy/paretoboard-agent.service"
    done = subprocess.run(
        [needs.program("systemd-analyze"), "verify", unit], capture_output=True, text=True
    )
    # A misspelt setting is only a warning, and other units' warnings are not ours.
    assert (done.returncode, unit.name in done.stderr) == (0, False), done.stderr
