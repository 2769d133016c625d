"""Carries out one request, and leaves the reply in a file."""

import json
import os
import platform
from pathlib import Path

from runners.worker.messages import DONE, Reply
from runners.worker.runtimes import RUNTIMES
from runners.worker.runtimes.base import BackendError, InstallationError
from runners.worker.tasks import TASKS

# A runtime sends its first event on import, before any switch in its API can be reached.
NO_TELEMETRY = {
    name: value for spec in RUNTIMES.values() for name, value in spec.telemetry_opt_outs.items()
}


def describe(error: Exception) -> str:
    if isinstance(error, BackendError):
        return str(error)
    if isinstance(error, MemoryError):
        return "It ran out of memory."
    return f"{type(error).__name__}: {error}"


def main(request_path: str, reply_path: str) -> int:
    os.environ.update(NO_TELEMETRY)
    reply = Reply(Path(reply_path))
    reply.update(stage="importing the runtime", python=platform.python_version())
    try:
        request = json.loads(Path(request_path).read_text())
        TASKS[request["task"]](request, reply)
    except InstallationError as error:
        reply.update(error=str(error), error_code=error.code, error_cause=error.cause)
        return 1
    except Exception as error:
        reply.update(error=describe(error))
        return 1
    reply.update(stage=DONE)
    return 0
