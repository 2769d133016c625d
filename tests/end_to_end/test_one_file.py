"""Fetches runner.pyz from the site, and runs it on the old Pythons that boards have."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from runners.lock import timing_lock
from tests.formats import graphs
from tests.support import needs
from tests.support.commands import QUICK_RUNNER_CODE
from tests.support.documents import document
from tests.support.processes import BIN, wait_for
from tests.support.services import prepared_site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with prepared_site(tmp_path_factory.mktemp("site")).started() as site:
        (site.folder / "runner.pyz").write_bytes(site.get("/runner.pyz"))
        graphs.save(graphs.tiny_cnn(), site.folder / "tiny.onnx")
        site.environment |= {"PARETOBOARD_TOKEN": site.token(), "PARETOBOARD_URL": site.url}
        yield site


def on_bare_3_8(site, *arguments, **variables):
    # -S leaves out site-packages, so nothing is installed.
    return site.run(needs.python("3.8"), "-S", "runner.pyz", *arguments, **variables)


def test_doctor_says_what_is_here_and_how_to_get_the_rest(site):
    done = on_bare_3_8(site, "doctor", "--python", f"openvino={sys.executable}")
    text = " ".join(done.stdout.split())
    assert done.returncode == 0, done.stderr
    for words in (
        "on Python 3.8",
        "pip install onnxruntime",
        "3.10",
        "pip install numpy onnx",
        "accepts the token",
    ):
        assert words in text
    assert "openvino 20" in text
    assert "401" in on_bare_3_8(site, "doctor", PARETOBOARD_TOKEN="wrong").stdout


def test_it_uploads_with_nothing_installed_and_brings_its_optional_imports(site):
    (site.folder / "one.json").write_text(json.dumps(document(model="from-3.8")))
    assert on_bare_3_8(site, "upload", "one.json", "--public").returncode == 0
    assert len(site.json("results/?model=from-3.8")["results"]) == 1
    script = (
        "import sys; sys.path.insert(0, 'runner.pyz'); import pynvml, tqdm; list(tqdm.tqdm('ab'))"
    )
    assert "2/2" in site.run(needs.python("3.8"), "-S", "-c", script).stderr


def test_run_says_what_it_needs_when_no_python_has_it(site):
    done = on_bare_3_8(site, "run", "tiny.onnx")
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "pip install numpy onnx" in line) == (1, True)


def test_the_runner_on_3_8_times_with_a_worker_on_3_6(site):
    """As on JetPack 4, the runner's Python has onnx, and the system's has ONNX Runtime."""
    runner = needs.environment("3.8", "numpy", "onnx")
    worker = needs.environment("3.6", "onnxruntime==1.10.0")
    # The first --python is taken up only because the bare one can't prepare a model.
    choices = ["--python", runner, "--python", f"onnxruntime={worker}"]
    done = on_bare_3_8(
        site, "run", "tiny.onnx", "--name", "old", "--public", "--effort", "quick", *choices
    )
    assert done.returncode == 0, done.stdout + done.stderr
    (row,) = site.json("results/?model=old")["results"]
    detail = site.json(f"results/{row['id']}/")
    assert (row["origin"], row["runtime_version"], row["precision"]) == (
        "measured",
        "1.10.0",
        "fp32",
    )
    assert (detail["environment"]["python"][:4], detail["checks"][0]["verdict"]) == ("3.6.", "pass")


def test_python_3_6_is_told_what_the_runner_needs(site):
    assert "needs Python 3.8" in site.run(needs.python("3.6"), "runner.pyz", "doctor").stderr


def start_run(site, log, program, *arguments):
    command = [*program, "run", "tiny.onnx", *arguments]
    with log.open("w") as stream:
        return subprocess.Popen(
            command, env=site.environment, cwd=site.folder, stdout=stream, stderr=stream
        )


def test_a_second_run_waits_for_the_machine(site, tmp_path):
    with timing_lock(lambda: None):
        second = start_run(
            site, tmp_path / "log", [BIN / "paretoboard-runner"], "--effort", "quick"
        )
        wait_for(lambda: "Waiting" in (tmp_path / "log").read_text(), "the message")
        assert psutil.Process(second.pid).children() == []
    assert second.wait(240) == 0


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_runner(site, tmp_path, how):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\nsleep 900 &\ntouch {tmp_path}/started\nwait\n")
    python.chmod(0o755)
    runner = start_run(
        site, tmp_path / "log", [sys.executable, "-c", QUICK_RUNNER_CODE], "--python", python
    )
    wait_for((tmp_path / "started").exists, "the worker")
    me = psutil.Process(runner.pid)
    family = wait_for(lambda: len(found := me.children(recursive=True)) >= 3 and found, "its guard")
    runner.send_signal(how)
    runner.wait(60)

    def is_alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_for(lambda: not any(map(is_alive, family)), "the family to end", timeout_s=60)
    assert "Traceback" not in (tmp_path / "log").read_text()
