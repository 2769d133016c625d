"""What the packer is asked, and what it answers. Paths are relative to its folder.

Starts the packer, and turns any way it can end into a reply.
"""

import logging
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import msgspec

from benchmarks_site.estimates.fit import Graph
from runners.benchmark.options import OPTIONS
from runners.protocol.job import JobFile, JobWorkload

UPLOAD_PATH = "upload"
SKELETON_PATH = "skeleton.onnx"
SAMPLES_PATH = "samples.npz"
MODEL_FOLDER = "model"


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
    """An upload's skeleton is at SKELETON_PATH, and any samples are at SAMPLES_PATH."""

    is_zoo: bool
    shapes: str
    values: str
    has_samples: bool


class InputVerdict(msgspec.Struct, tag=True):
    """`field` is the sweep's field that is missing or wrong. It is empty if all is well."""

    field: str = ""
    problem: str = ""


class Describe(msgspec.Struct, tag=True):
    """With no `zoo_name`, the model without its weights' values is at SKELETON_PATH."""

    zoo_name: str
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


# The runner's flags, and the fields that a sweep has for them.
_FIELDS = {
    "shape": "shapes",
    "value": "values",
    "inputs": "inputs",
    "batch": "batches",
    "runtime": "the runtime",
    "device": "the device",
    "option": "options",
    **{name: name for name in OPTIONS},
}
_FLAG = re.compile(rf"--({'|'.join(_FIELDS)})\b")
# Flags for the user to copy, after a colon at the end of a message.
_EXAMPLE = re.compile(r"(?<=: )--(?:shape|value) .*$")


def _as_typed_in_a_field(flags: re.Match[str]) -> str:
    texts = re.split(r" ?--(?:shape|value) ", flags[0])[1:]
    return "; ".join(text.strip("'") for text in texts)


def in_site_words(message: str) -> str:
    """The runner's messages name its flags, which a sweep calls otherwise."""
    message = message.replace("--inputs FILE.npz", "an .npz file of inputs")
    message = _EXAMPLE.sub(_as_typed_in_a_field, message)
    return _FLAG.sub(lambda flag: _FIELDS[flag[1]], message)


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
