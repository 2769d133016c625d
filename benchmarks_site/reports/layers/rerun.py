"""The command that would profile a result's configuration."""

import shlex

from benchmarks_site.results.rows import ResultDetail, ResultRow
from runners.models import zoo
from runners.sweep import PRECISIONS
from runners.worker.backends import RUNTIMES

_FLAGS = ("threads", "fusion", "tune")
# Part of a configuration, but not chosen on the command line.
NOT_ASKED = ("requested", "device", "power_mode", "power_limit_w", "clocks", "vcpus")
_DEVICES = {"cpu": "cpu", "cuda": "cuda", "tensorrt": "cuda", "myriad": "myriad", "dla": "dla"}


def options_of(row: ResultRow) -> dict[str, str]:
    pairs = (part.partition("=") for part in (row.options or "").split(";") if part)
    return {name: value for name, _, value in pairs}


def _model_words(detail: ResultDetail) -> list[str]:
    source = detail.model_details.source or ""
    if source.startswith("hf:"):
        return [source.partition("@")[0], f"--name={detail.model}"]
    in_zoo = zoo.find_name(detail.model) if source in ("zoo", "") else None
    return [in_zoo] if in_zoo else ["FILE.onnx", f"--name={detail.model}"]


def _shape_words(detail: ResultDetail, usual_shape: str) -> list[str]:
    if not detail.shape or ("=" not in detail.shape and detail.shape == usual_shape):
        return []
    inputs = (part.rpartition("=") for part in detail.shape.split(";"))
    return [
        f"--shape={name}{equals}{detail.batch}x{sizes}"
        for name, equals, sizes in inputs
        if sizes != "scalar"
    ]


def profile_command(detail: ResultDetail, usual_shape: str) -> str | None:
    """None for a runtime that the runner does not drive."""
    if detail.runtime not in RUNTIMES:
        return None
    options = options_of(detail)
    target = detail.placement.target.lower() if detail.placement else ""
    precision = detail.precision_requested or detail.precision.replace("mixed", "fp16")
    flags = {
        "runtime": detail.runtime,
        "device": options.get("device") or _DEVICES.get(target),
        "precision": precision if precision in PRECISIONS else None,
        "batch": str(detail.batch),
        **{name: options.get(name) for name in _FLAGS},
    }
    words = ["paretoboard-runner", "run", *_model_words(detail), *_shape_words(detail, usual_shape)]
    for name, value in flags.items():
        words += [f"--{name}", value] if value else []
    for name in sorted(options.keys() - {*_FLAGS, *NOT_ASKED}):
        words += ["--option", f"{detail.runtime}:{name}={options[name]}"]
    return shlex.join([*words, "--profile"])
