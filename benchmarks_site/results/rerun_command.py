"""Writes the command that would time a result's configuration again."""

import shlex

from benchmarks_site.results.notes import NoteCode
from benchmarks_site.results.rows import ResultDetail
from runners.benchmark.configurations import PRECISIONS
from runners.benchmark.options import OPTIONS, with_implied_options
from runners.formats.input_values import SAMPLES_OPTION, VALUE_OPTION_PREFIX
from runners.formats.onnx import zoo
from runners.worker.runtimes import RUNTIMES

# Part of a configuration, but not chosen on the command line.
_NOT_ASKED = (
    "requested",
    "quantization",
    "device",
    "power_mode",
    "power_limit_w",
    "clocks",
    "vcpus",
)
# The kind of device behind each place that a result's model can have run in.
_DEVICES = {
    **{kind: kind for kind in ("cpu", "cuda", "myriad", "dla")},
    **{place: kind for spec in RUNTIMES.values() for place, kind in spec.kinds_by_place.items()},
}


def _zoo_name(detail: ResultDetail) -> str | None:
    return zoo.find_name(detail.model) if detail.model_details.source in ("zoo", "", None) else None


def _model_words(detail: ResultDetail) -> list[str]:
    source = detail.model_details.source or ""
    if source.startswith("hf:"):
        return [source.partition("@")[0], f"--name={detail.model}"]
    in_zoo = _zoo_name(detail)
    return [in_zoo] if in_zoo else ["FILE.onnx", f"--name={detail.model}"]


def _batch_axis(detail: ResultDetail, input_name: str) -> int | None:
    """A lone input has no name in a result's shape."""
    axes = detail.model_details.batch_axes
    if axes is None:
        # The sender recorded no axes, and the first is by far the most common.
        return None if NoteCode.NO_BATCH_AXIS in detail.note_codes else 0
    return axes.get(input_name) if input_name else next(iter(axes.values()), None)


def shapes_to_ask(detail: ResultDetail, usual_shape: str) -> list[str]:
    """Returns each input's whole shape, as `--shape` takes it. A result leaves out the batch."""
    stated = detail.model_details.shape
    # Only a model of the zoo is known to have its usual shape without being told.
    if not stated or (_zoo_name(detail) and stated == usual_shape):
        return []
    shapes = []
    for name, equals, text in (part.rpartition("=") for part in stated.split(";")):
        if text != "scalar":
            sizes, axis = text.split("x"), _batch_axis(detail, name)
            if axis is not None:
                sizes.insert(axis, str(detail.batch))
            shapes.append(f"{name}{equals}{'x'.join(sizes)}")
    return shapes


def precision_to_ask(detail: ResultDetail) -> str | None:
    precision = detail.precision_requested or detail.precision.replace("mixed", "fp16")
    return precision if precision in PRECISIONS else None


def options_to_ask(detail: ResultDetail) -> dict[str, str]:
    """Returns the result's threads, fusion, tuning and settings of its runtime."""
    return {
        name: value
        for name, value in detail.option_values.items()
        if name not in (*_NOT_ASKED, SAMPLES_OPTION) and not name.startswith(VALUE_OPTION_PREFIX)
    }


def values_to_ask(detail: ResultDetail) -> list[str]:
    """Returns the values that the result's inputs were given, each as `--value` takes it.

    A result records only the start of a very long list, so the user has to fill that in.
    """
    return [
        f"{name.removeprefix(VALUE_OPTION_PREFIX)}={'NUMBERS' if '...' in value else value}"
        for name, value in detail.option_values.items()
        if name.startswith(VALUE_OPTION_PREFIX)
    ]


def samples_hash(detail: ResultDetail) -> str | None:
    """Returns the start of the hash of the samples that the result was timed on, if it had any."""
    return detail.option_values.get(SAMPLES_OPTION)


def run_command(detail: ResultDetail, usual_shape: str) -> str | None:
    """Returns None for a runtime that the runner does not drive."""
    if detail.runtime not in RUNTIMES:
        return None
    options = with_implied_options(detail.runtime, options_to_ask(detail))
    target = detail.placement.target.lower() if detail.placement else ""
    flags = {
        "runtime": detail.runtime,
        "device": detail.option_values.get("device") or _DEVICES.get(target),
        "precision": precision_to_ask(detail),
        "batch": str(detail.batch),
        **{name: options.get(name) for name in OPTIONS},
    }
    words = ["paretoboard-runner", "run", *_model_words(detail)]
    if samples_hash(detail):
        words.append("--inputs=FILE.npz")
    else:
        words += [f"--shape={shape}" for shape in shapes_to_ask(detail, usual_shape)]
    words += [f"--value={value}" for value in values_to_ask(detail)]
    for name, value in flags.items():
        words += [f"--{name}", value] if value else []
    for name in sorted(options.keys() - OPTIONS.keys()):
        words += ["--option", f"{detail.runtime}:{name}={options[name]}"]
    return shlex.join(words)


def profile_command(detail: ResultDetail, usual_shape: str) -> str | None:
    command = run_command(detail, usual_shape)
    return command and f"{command} --profile"
