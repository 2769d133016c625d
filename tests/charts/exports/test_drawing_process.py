import os

import pytest

from benchmarks_site.charts.exports.drawing_process import DrawingProcess
from tests.charts.exports.test_figures import made_up


@pytest.fixture
def process(tmp_path):
    yield (process := DrawingProcess(tmp_path, cache_bytes=100_000))
    process.stop()


def test_a_figure_is_drawn_again_only_if_its_data_differs_or_it_was_pushed_out(process):
    data = made_up([(1, 2), (2, 1)])
    first = process.draw(data, "svg")
    assert os.getpriority(os.PRIO_PROCESS, process.child.pid) > os.getpriority(os.PRIO_PROCESS, 0)
    assert process.draw(made_up([(1, 2), (2, 1)]), "svg") is first
    data["series"][0]["points"][0]["y"] = 3
    assert process.draw(data, "svg") != first
    for index in range(100_000 // len(first)):
        process.draw(made_up([(1, 4 + index), (2, 1)]), "svg")
    again = process.draw(made_up([(1, 2), (2, 1)]), "svg")
    assert again == first and again is not first


def test_a_child_that_fails_or_is_killed_is_replaced(process):
    with pytest.raises(RuntimeError, match="draws figures ended"):
        process.draw({}, "pdf")
    assert process.draw(made_up([(1, 2)]), "pdf").startswith(b"%PDF")
    process.child.kill()
    process.child.wait()
    assert process.draw(made_up([(1, 3)]), "pdf").startswith(b"%PDF")
