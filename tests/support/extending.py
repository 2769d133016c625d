"""Reads the examples in docs/extending.md, so that tests run the code that readers see."""

import re
import sys
from textwrap import dedent
from types import ModuleType

from tests.support.processes import ROOT


def examples(heading):
    """Returns the source of each Python block in the section with this heading."""
    page = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [dedent(block) for block in re.findall(r"```python\n(.*?) *```", section, re.DOTALL)]


def run_example(source, **names):
    """Runs an example that may use these names, and returns all the names that it ends with."""
    exec(source, names)
    return names


def install_module(monkeypatch, name, source):
    """Makes an example importable under this name until the test ends."""
    module = ModuleType(name)
    exec(source, vars(module))
    monkeypatch.setitem(sys.modules, name, module)
