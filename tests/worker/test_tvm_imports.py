import os
import subprocess
import sys

from tests.support.processes import ROOT


def test_an_installed_pytorch_stays_out_of_the_timed_process(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    code = "import runners.worker.runtimes.tvm.backend; print('ready'); import torch"
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=variables, capture_output=True, text=True
    )
    assert done.stdout == "ready\n", done.stderr
    # Whoever asks for it afterwards still gets it.
    assert "PyTorch was imported" in done.stderr
