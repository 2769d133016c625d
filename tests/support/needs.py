"""Finds what tests need, and skips them if this machine lacks it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

# This gives the Debian package that has each program, where the two names differ.
_PACKAGES = {
    "bibtex": "texlive-binaries",
    "kpsewhich": "texlive-binaries",
    "pdffonts": "poppler-utils",
    "pdfinfo": "poppler-utils",
    "pdflatex": "texlive-latex-base",
    "pdftotext": "poppler-utils",
    "systemd-analyze": "systemd",
}
_LATEX_STYLES = {
    "booktabs.sty": "texlive-latex-recommended",
    "lmodern.sty": "lmodern",
    "siunitx.sty": "texlive-science",
}


def missing(reason):
    """Skips on a developer's machine. CI installs everything, so there it is a failure."""
    if os.environ.get("CI", "").lower() not in ("", "0", "false"):
        pytest.fail(f"CI lacks something that a test needs: {reason}", pytrace=False)
    pytest.skip(reason)


def missing_package(what, package):
    """Skips, or fails in CI, and says which of Debian's packages to install."""
    missing(f"{what} is not installed. On Debian or Ubuntu, run: apt install {package}")


def program(*names):
    """Returns the path of the first of these programs that is installed."""
    found = next(filter(None, map(shutil.which, names)), None)
    return found or missing_package(names[0], _PACKAGES.get(names[0], names[0]))


def compose():
    """Returns the command that runs Docker Compose. A docker client may lack the plugin."""
    for name, *arguments in (["docker", "compose"], ["docker-compose"]):
        if path := shutil.which(name):
            command = [path, *arguments]
            if subprocess.run([*command, "version"], capture_output=True).returncode == 0:
                return command
    return missing_package("Docker Compose", "docker-compose")


def pdflatex():
    """Returns the path of pdflatex, if it has the LaTeX packages that exported tables use."""
    path = program("pdflatex")
    for style, package in _LATEX_STYLES.items():
        if subprocess.run([program("kpsewhich"), style], capture_output=True).returncode:
            missing_package(f"LaTeX's {style}", package)
    return path


def python(version):
    """Returns an older interpreter, from pyenv or the path."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for candidate in filter(None, candidates):
        if subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return str(candidate)
    return missing(f"Python {version} is not installed. With pyenv, run: pyenv install {version}")


def environment(version, *packages):
    """Returns the Python of a virtual environment with these packages, made once inside ours."""
    folder = Path(sys.prefix, "others", re.sub(r"[^\w.]+", "-", " ".join([version, *packages])))
    folder.parent.mkdir(exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            if subprocess.run([python(version), "-m", "venv", "--clear", folder]).returncode:
                missing_package(f"The venv module of Python {version}", f"python{version}-venv")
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
    """Returns the folder of a package from npm, which is fetched once into our environment."""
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
