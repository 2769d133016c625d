"""Starts the packer, and defines its requests and replies. Paths are relative to its folder."""

import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from benchmarks_site.estimates.fit import Graph
from runners.benchmark.options import OPTIONS
from runners.protocol.job import JobFile, JobWorkload

UPLOAD_PATH = "upload"
SAMPLES_PATH = "samples.npz"
MODEL_FOLDER = "model"

# What the site's messages call the settings that the runner's messages name by their flags.
FIELD_NAMES = {
    "--shape": "shapes",
    "--value": "values",
    "--inputs FILE.npz": "an .npz file of inputs",
    "--inputs": "inputs",
    "--batch": "batches",
    "--runtime": "the runtime",
    "--device": "the device",
    "--option": "options",
    **{f"--{name}": name for name in OPTIONS},
}

log = logging.getLogger(__name__)
_SECRETS = ("PARETOBOARD_", "DATABASE_URL", "PG", "CELERY_", "EMAIL_URL")
_ENDINGS: dict[int, str] = {
    -signal.SIGKILL: "was killed, most likely for running out of memory",
    -signal.SIGALRM: "took more than an hour, and was stopped",
}


class Inspect(msgspec.Struct, tag=True):
    """The upload is at UPLOAD_PATH."""

    filename: str
    limit_bytes: int


class Prepare(msgspec.Struct, tag=True):
    """`model` is a path, or a name in the zoo. Any samples are at SAMPLES_PATH."""

    model: str
    batch: int | None
    shapes: str
    values: str
    has_samples: bool
    variant: str


class CheckInputs(msgspec.Struct, tag=True):
    """`skeleton_path` is empty for a model of the zoo. Any samples are at SAMPLES_PATH."""

    skeleton_path: str
    shapes: str
    values: str
    has_samples: bool


class InputVerdict(msgspec.Struct, tag=True):
    """`field` is the sweep's field that is missing or wrong. It is empty if all is well."""

    field: str = ""
    problem: str = ""


class Describe(msgspec.Struct, tag=True):
    """Either `zoo_name` names the model, or `skeleton_path` has it without its weights' values."""

    zoo_name: str
    skeleton_path: str
    shapes: str


class ModelInput(msgspec.Struct):
    """A dynamic dimension is its name, or empty. `dims` is null if even the rank is unknown."""

    name: str
    dtype: str
    dims: list[int | str] | None


class Inspection(msgspec.Struct, tag=True):
    """The first of `files` is the model, and the rest are its weights."""

    files: list[JobFile]
    skeleton: JobFile
    file_sha256: str
    graph_sha256: str
    parameters: int
    precision: str
    inputs: list[ModelInput]
    # The verdict on a sweep that gives no shapes, values or samples.
    needs: InputVerdict | None = None


class Prepared(msgspec.Struct, tag=True):
    """`job_version` is the oldest whose agents would describe this workload rightly."""

    workload: JobWorkload
    job_version: int


class Described(msgspec.Struct, tag=True):
    graph: Graph


class Refused(msgspec.Struct, tag=True):
    reason: str


Request = Inspect | Prepare | Describe | CheckInputs
Reply = Inspection | Prepared | Described | InputVerdict | Refused


def call_packer(request: Request, folder: Path) -> Reply:
    """Runs the packer in a folder, and turns any way that it can end into a reply."""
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
