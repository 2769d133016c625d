import subprocess
import sys

from tests.support import needs
from tests.support.processes import ROOT


def test_every_worker_file_compiles_on_python_3_6():
    script = (
        "import sys; print(len([compile(open(p, 'rb').read(), p, 'exec') for p in sys.argv[1:]]))"
    )
    paths = [*ROOT.glob("runners/worker/**/*.py"), *ROOT.glob("runners/tool_output/*.py")]
    assert int(subprocess.check_output([needs.python("3.6"), "-c", script, *paths])) == len(paths)


def test_the_runners_own_process_imports_no_runtime():
    script = "import sys, runners.cli, runners.benchmark.documents; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "runners.benchmark.measure" in loaded
    assert not {"onnxruntime", "tvm", "openvino"} & set(loaded)
