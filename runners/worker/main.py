"""Carries out one request, and leaves the reply in a file."""

import json
import os
import platform
from pathlib import Path

from runners.worker.messages import DONE, Reply
from runners.worker.runtimes.base import BackendError
from runners.worker.tasks import TASKS

# Both runtimes send their first event on import, before any switch in their APIs can be reached.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}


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
    except Exception as error:
        reply.update(error=describe(error))
        return 1
    reply.update(stage=DONE)
    return 0
