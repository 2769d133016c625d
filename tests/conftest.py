import os

import pytest
from hypothesis import settings

# Seeded, so that a failure here is a failure everywhere.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=300)
settings.load_profile("seeded")

# Tests run side by side, which would rightly mark every timing as disturbed. The tests of that
# detection unset this.
os.environ["PARETOBOARD_TESTS_IGNORE_LOAD"] = "1"

pytest_plugins = ["tests.commands"]

# Long files start first, so that no core is left with one at the end.
_LONGEST_FIRST = (
    "tests/end_to_end/test_databases.py",
    "tests/backends/",
    "tests/browser/",
    "tests/end_to_end/",
    "tests/runner/",
)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def place(item):
        return [not item.nodeid.startswith(start) for start in _LONGEST_FIRST]

    items.sort(key=place)


def pytest_addoption(parser):
    parser.addoption("--garblings", type=int, default=60, help="tried on each importer's sample")
    parser.addoption("--fuzzings", type=int, default=5, help="valid and invalid, for each route")
