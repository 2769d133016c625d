import subprocess
import sys

from runners.worker.runtimes import RUNTIMES
from tests.support import needs
from tests.support.processes import ROOT


def test_every_worker_file_compiles_on_python_3_6():
    script = (
        "import sys; print(len([compile(open(p, 'rb').read(), p, 'exec') for p in sys.argv[1:]]))"
    )
    # Of a runtime that needs a newer Python, only the declaration is imported on an old one.
    newer = [name for name, spec in RUNTIMES.items() if spec.oldest_python > (3, 6)]
    paths = [
        path
        for path in [*ROOT.glob("runners/worker/**/*.py"), *ROOT.glob("runners/tool_output/*.py")]
        if path.parent.name not in newer or path.name == "__init__.py"
    ]
    assert int(subprocess.check_output([needs.python("3.6"), "-c", script, *paths])) == len(paths)


def test_the_worker_and_the_readers_of_tools_output_start_on_python_3_6():
    readers = [f"runners.tool_output.{path.stem}" for path in ROOT.glob("runners/tool_output/*.py")]
    script = f"import runners.worker.main, {', '.join(readers)}"
    subprocess.run([needs.python("3.6"), "-B", "-c", script], cwd=ROOT, check=True)


def test_the_runners_own_process_imports_no_runtime():
    script = "import sys, runners.cli, runners.benchmark.documents; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "runners.benchmark.measurement" in loaded
    assert not {"onnxruntime", "tvm", "openvino"} & set(loaded)
