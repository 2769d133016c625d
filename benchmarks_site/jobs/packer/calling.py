"""Starts the packer, and turns any way it can end into a reply."""

import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from benchmarks_site.jobs.packer.messages import Refused, Reply, Request

log = logging.getLogger(__name__)
_SECRETS = ("PARETOBOARD_", "DATABASE_URL", "PG", "CELERY_", "EMAIL_URL")
_ENDINGS: dict[int, str] = {
    -signal.SIGKILL: "was killed, most likely for running out of memory",
    -signal.SIGALRM: "took more than an hour, and was stopped",
}


def call_packer(request: Request, folder: Path) -> Reply:
    (folder / "request.json").write_bytes(msgspec.json.encode(request))
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_SECRETS)}
    with (
        (folder / "packer.log").open("wb") as output,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __package__ or ""],
            cwd=folder,
            env=environment | {"PARETOBOARD_RUNNER_HOME": str(folder)},
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            # Ctrl-C is for the site. A packer that heard it would pass for a broken model.
            start_new_session=True,
        ) as packer,
    ):
        exit_code = packer.wait()
    if exit_code == 0:
        reply: Reply = msgspec.json.decode((folder / "reply.json").read_bytes(), type=Reply)
        return reply
    if exit_code == -signal.SIGTERM:
        # systemd and Docker stop every process of a service at once.
        raise InterruptedError
    log.error("The packer failed: %s", (folder / "packer.log").read_text(errors="replace")[-4000:])
    ending = _ENDINGS.get(exit_code, "crashed. The model may be corrupt; the site's log has more")
    return Refused(f"The process that opened the model {ending}.")
