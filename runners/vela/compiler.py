"""Calls Vela in a child process."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from runners.child import WorkerError, run_worker
from runners.errors import RunnerError

_INSTALL_HINT = "pip install 'ethos-u-vela>=5.2,<6' (it needs Python 3.10 or newer)"
_OLDEST = (5, 2)
_DEADLINE_S = 3600


def call(python: str, **request: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return run_worker(
            request,
            python=python,
            folder=Path(folder),
            deadline_s=_DEADLINE_S,
            module="runners.vela.worker",
        )


def inspect(python: str, path: Path | None = None) -> dict[str, Any]:
    """Describes the installed Vela, and the model if one is given."""
    try:
        reply = call(python, **({"source_path": str(path)} if path else {}))
    except WorkerError as error:
        if error.reply.get("stage") == "reading the model":
            raise RunnerError(f"{path} is corrupt. Download or convert it again.") from None
        cause = error.reply.get("error", error)
        raise RunnerError(f"Vela can't be imported ({cause}). Run: {_INSTALL_HINT}") from None
    if tuple(map(int, reply["version"].split(".")[:2])) < _OLDEST:
        raise RunnerError(f"Vela {reply['version']} is too old. Run: {_INSTALL_HINT}")
    return reply
