"""Reads the Dockerfile and compose.yaml, so that their commands can be run without Docker."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile

import yaml

from tests.support import needs
from tests.support.processes import ROOT


def call(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    if re.search("NewConnectionError|Temporary failure in name", done.stderr) and done.returncode:
        needs.missing("the package index can't be reached")
    assert done.returncode == 0, done.stderr
    return done.stdout


def stages():
    """Returns each target's instructions, as pairs of a keyword and its arguments."""
    found = {}
    for line in (ROOT / "Dockerfile").read_text().replace("\\\n", "").splitlines():
        keyword, _, rest = line.partition(" ")
        if keyword == "FROM":
            stage = found[rest.split()[-1]] = []
        elif keyword.isupper():
            stage.append((keyword, rest))
    return found


def command_of(target, keyword):
    text = dict(stages()[target])[keyword]
    return json.loads(text[text.index("[") :])


def _copy(names, source, destination):
    for name in names:
        if (source / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source / name, destination / name, ignore=ignore)
        else:
            shutil.copy(source / name, destination / name)


def install(target, folder):
    """Follows the target's COPY and pip lines, in a new environment. Returns its programs.

    Its other RUN lines add a user and system packages, which is not for a test to do.
    """
    kept = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    (source := folder / "src").mkdir()
    call(sys.executable, "-m", "venv", "venv", cwd=folder)
    programs = folder / "venv/bin"
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    # Compiling every module would take longer than all the rest.
    variables |= {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "PIP_COMPILE": "no"}
    for keyword, rest in stages()[target]:
        if keyword == "COPY":
            names = kept if rest == ". ." else rest.split()[:-1]
            assert set(names) <= set(kept)
            _copy(names, ROOT, source)
        elif keyword == "RUN" and rest.startswith("pip "):
            call("sh", "-c", rest, cwd=source, env=variables)
    shutil.rmtree(source)
    return programs


def compose_config(**variables):
    """Runs Compose's own validation, which needs no engine."""
    command = needs.compose()
    finds_plugins = {k: v for k, v in os.environ.items() if k in ("PATH", "HOME", "DOCKER_CONFIG")}
    # An empty file takes the place of the developer's own .env.
    with tempfile.NamedTemporaryFile() as empty:
        return subprocess.run(
            [*command, "--env-file", empty.name, "config"],
            cwd=ROOT,
            env=finds_plugins | variables,
            capture_output=True,
            text=True,
        )


def compose_services(**variables):
    done = compose_config(POSTGRES_PASSWORD="for tests", **variables)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["services"]
