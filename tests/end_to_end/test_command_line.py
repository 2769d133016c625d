import os
import subprocess

from tests.support.processes import BIN


def test_a_reader_that_leaves_early_gets_no_traceback(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "wb") as pipe:
        done = subprocess.run(
            [BIN / "paretoboard", "help"],
            stdout=pipe,
            stderr=subprocess.PIPE,
            env=os.environ | {"PARETOBOARD_HOME": str(tmp_path)},
            check=False,
        )
    assert (done.returncode, done.stderr) == (1, b"")
