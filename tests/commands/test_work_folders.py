import subprocess
import sys

from runners.home import work_folder
from tests.formats import graphs
from tests.support.processes import ROOT

_HOLD = """
import pathlib, sys
from runners.home import work_folder
with work_folder(pathlib.Path(sys.argv[1])) as folder:
    (folder / "inputs.npz").touch()
    print(folder.name, flush=True)
    sys.stdin.read()
"""


def touched(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    return path


def test_a_runs_files_are_removed_once_it_is_killed_and_not_before(run, tmp_path):
    home, pipes = tmp_path / "home", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _HOLD, home], cwd=ROOT, **pipes) as other:
        theirs = home / other.stdout.readline().decode().strip()
        partial = touched(home / "models/zoo/a.partial")
        with work_folder(home) as ours:
            assert (theirs / "inputs.npz").exists() and partial.exists()
        assert not ours.exists()
        other.kill()
    kept = [touched(home / path) for path in ("cache/b.partial", "work-notes/a", "models/m.onnx")]
    assert run(graphs.tiny_cnn())[0] == 0
    assert not theirs.exists() and not partial.exists()
    assert all(path.exists() for path in kept)
