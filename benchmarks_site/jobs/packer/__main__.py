"""Answers request.json in the working folder with reply.json."""

import os
import signal
import sys
from contextlib import nullcontext
from pathlib import Path
from threading import Thread

import msgspec

from benchmarks_site.jobs.packer import client, tasks
from runners.errors import RunnerError
from runners.formats.workload import PreparationError
from runners.lock import machine_to_ourselves
from runners.setting_names import use_field_names

_DEADLINE_S = 3600


def _end_with_parent() -> None:
    # Our input closes when the parent ends, however it ends.
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _answer(request: client.Request, folder: Path) -> client.Reply:
    # An agent may be timing on this machine. But only preparing can wait for it.
    is_urgent = not isinstance(request, client.Prepare)
    with nullcontext() if is_urgent else machine_to_ourselves(lambda: None):
        signal.alarm(_DEADLINE_S)
        try:
            if isinstance(request, client.Inspect):
                return tasks.inspect(request, folder)
            if isinstance(request, client.Describe):
                return tasks.describe(request, folder)
            if isinstance(request, client.CheckInputs):
                return tasks.check(request, folder)
            return tasks.prepare(request, folder)
        except (RunnerError, PreparationError, ValueError) as error:
            reason = str(error)
        except OSError as error:
            reason = f"The site could not write the model's files: {error.strerror}."
    for place in (folder / client.MODEL_FOLDER, folder):
        reason = reason.replace(f"{place}/", "")
    return client.Refused(reason)


def main() -> None:
    Thread(target=_end_with_parent, daemon=True).start()
    folder = Path.cwd()
    request = msgspec.json.decode((folder / "request.json").read_bytes(), type=client.Request)
    with use_field_names(client.FIELD_NAMES):
        reply = _answer(request, folder)
    (folder / "reply.json").write_bytes(msgspec.json.encode(reply))


if __name__ == "__main__":
    main()
