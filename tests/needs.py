"""Tests that need something this machine may lack."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock


def missing(reason):
    """Skips on a developer's machine. CI installs everything, so there it is a failure."""
    if os.environ.get("CI", "").lower() not in ("", "0", "false"):
        pytest.fail(f"CI lacks something that a test needs: {reason}", pytrace=False)
    pytest.skip(reason)


def program(*names):
    """The path of the first of these programs that is installed."""
    found = next(filter(None, map(shutil.which, names)), None)
    return found or missing(f"{names[0]} is not installed")


def python(version):
    """An older interpreter, from pyenv or the path."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for candidate in filter(None, candidates):
        if subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return str(candidate)
    return missing(f"Python {version} is not installed")


def environment(version, *packages):
    """The Python of a virtual environment with these packages. It is made once, inside ours."""
    folder = Path(sys.prefix, "others", re.sub(r"[^\w.]+", "-", " ".join([version, *packages])))
    folder.parent.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            subprocess.run([python(version), "-m", "venv", "--clear", folder], check=True)
            # The pip that old Pythons bring can't read today's wheels.
            for wanted in (
                ["--upgrade", "pip<22" if version == "3.6" else "pip"],
                ["--only-binary", ":all:", *packages],
            ):
                command = [folder / "bin/python", "-m", "pip", "install", "--no-compile", *wanted]
                done = subprocess.run(command, capture_output=True, text=True)
                if done.returncode:
                    missing(f"{' '.join(packages)} can't be installed: {done.stderr[-300:]}")
            (folder / "ready").touch()
    return str(folder / "bin/python")


def npm_package(name, version):
    """The folder of a package from npm. It is fetched once, beside those environments."""
    folder = Path(sys.prefix, "others", f"{name}-{version}")
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            options = ["--prefix", folder, "--ignore-scripts", "--no-audit", "--no-fund"]
            command = [program("npm"), "install", *options, "--no-save", f"{name}@{version}"]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                missing(f"{name} can't be installed: {done.stderr[-300:]}")
            (folder / "ready").touch()
    return folder / "node_modules" / name
