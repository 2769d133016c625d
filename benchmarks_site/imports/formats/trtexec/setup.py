"""Works out the model, the device and the settings of a trtexec run."""

import re
from typing import Any

from benchmarks_site.imports.formats.base import Draft, model_hint
from benchmarks_site.imports.formats.trtexec.runs import TrtexecRun
from runners.tool_output.trtexec import banner_version

# CUDA names a Jetson only by its chip, and calls an unreleased card "Graphics Device".
_CHIP_ONLY_NAME = re.compile(r"(?:nvidia )?(?:tegra.*|xavier|orin|thor|graphics device)", re.I)
_NARROWEST_FIRST = ("int4", "int8", "fp8", "bf16", "fp16")
_PRECISION_WORD = r"(?<![a-z\d])(int4|int8|fp8|bf16|fp16|fp32)(?![a-z\d])"
_BUILD_WORD = re.compile(rf"[-_.](?:{_PRECISION_WORD}|bs?\d+(?![a-z\d]))", re.I)
_DIMS = re.compile(r"[1-9]\d{0,8}(?:x[1-9]\d{0,8})*")
# From this release on, the model file sets the precision, and the three switches have the opposite
# default.
_NEW_DEFAULTS_MAJOR = 11
# Each has its label in the log, the flags that turn it on and off, and its default before that
# release.
_SWITCHES = {
    "data_transfers": ("data transfers", "includeDataTransfers", "noDataTransfers", True),
    "cuda_graph": ("cuda graph", "useCudaGraph", "noCudaGraph", False),
    "spin_wait": ("spin-wait", "useSpinWait", "noSpinWait", False),
}


def leading_int(text: str | None) -> int | None:
    """Returns the whole number that the text starts with, if there is one."""
    match = re.match(r"[0-9]{1,9}(?!\d)", text or "")
    return int(match[0]) if match else None


def _tensorrt_version(run: TrtexecRun) -> str | None:
    stated = run.facts.get("tensorrt version", "")
    if re.fullmatch(r"\d{1,2}(?:\.\d{1,4}){1,3}", stated):
        return stated
    return run.version or banner_version(f"[TensorRT v{stated}]")


def _has_new_defaults(run: TrtexecRun) -> bool:
    return (leading_int(_tensorrt_version(run)) or 0) >= _NEW_DEFAULTS_MAJOR


def is_enabled(run: TrtexecRun, name: str) -> bool | None:
    """Returns whether a switch was on, from the log or the command, or None if unknown."""
    label, on, off, old_default = _SWITCHES[name]
    if stated := run.facts.get(label, "").lower():
        return stated.startswith("enabled")
    if run.command is None:
        return None
    if run.flag(on) is not None or run.flag(off) is not None:
        return run.flag(on) is not None
    return old_default != _has_new_defaults(run)


def engine_loaded(run: TrtexecRun) -> str | None:
    return run.facts.get("load engine") or run.flag("loadEngine")


def engine_saved(run: TrtexecRun) -> str | None:
    return run.facts.get("save engine") or run.flag("saveEngine")


def _model_file(run: TrtexecRun) -> str:
    stated = (run.facts.get(label) for label in ("prototxt", "model"))
    flags = map(run.flag, ("onnx", "uff", "deploy"))
    path = next(filter(None, [*stated, *flags, engine_loaded(run)]), "")
    return re.split(r"[/\\]", path)[-1][-200:]


def dla_core(run: TrtexecRun) -> int | None:
    return leading_int(run.facts.get("dlacore") or run.flag("useDLACore"))


def batch_flag(run: TrtexecRun) -> int | None:
    """Returns --batch. Up to release 8, trtexec multiplies any engine's count of calls by it."""
    return leading_int(run.facts.get("batch") or run.flag("batch")) or None


def _narrowest_allowed_precision(build: TrtexecRun) -> str | None:
    """Returns the narrowest precision that the builder could choose, or None if unknown."""
    stated = build.facts.get("precision", "").lower()
    is_strongly_typed = "strongly" in stated or build.flag("stronglyTyped") is not None
    if engine_loaded(build) or is_strongly_typed or _has_new_defaults(build):
        return None
    if not stated and build.command is None:
        return None
    named = [name for name in _NARROWEST_FIRST if name in stated or build.flag(name) is not None]
    if named or build.flag("best") is not None:
        return named[0] if named else "int8"
    if dla_core(build) is not None:
        return "fp16"
    has_tf32 = (leading_int(build.facts.get("compute capability")) or 0) >= 8
    return "tf32" if has_tf32 and build.flag("noTF32") is None else "fp32"


def _add_build_settings(draft: Draft, build: TrtexecRun) -> None:
    file = _model_file(build)
    draft.hints |= model_hint(_BUILD_WORD.sub("", file))
    allowed = _narrowest_allowed_precision(build)
    if allowed == "tf32" and build.command is None:
        draft.hints["precision"] = allowed  # Only the command shows --noTF32.
    elif allowed:
        draft.fields["precision"] = allowed
        draft.notes.append(
            f"trtexec does not show what each layer computed in; {allowed} was allowed."
        )
    elif len(words := set(re.findall(_PRECISION_WORD, file.lower()))) == 1:
        draft.hints["precision"] = words.pop()
    if "build" in build.times_ms and not engine_loaded(build):
        draft.fields["compile_s"] = round(build.times_ms["build"] / 1000, 9)
    options = draft.fields["options"]
    if (level := leading_int(build.facts.get("builderoptimizationlevel"))) is not None:
        options["builderOptimizationLevel"] = level
    if (sparsity := build.facts.get("sparsity", "").lower()) in ("enabled", "forced"):
        options["sparsity"] = sparsity


def _input_dims(run: TrtexecRun) -> dict[str, list[str]]:
    """Returns each input's dimensions, or nothing unless all of them are known."""
    pairs = (pair.rpartition(":") for pair in (run.flag("shapes") or "").split(",") if pair)
    stated = run.inputs or {name.strip("'"): dims for name, _, dims in pairs}
    shapes = {name: dims.lower() for name, dims in stated.items()}
    is_known = all(_DIMS.fullmatch(dims) for dims in shapes.values())
    return {name: dims.split("x") for name, dims in shapes.items()} if is_known else {}


def _format_shape(inputs: dict[str, list[str]]) -> str:
    texts = {re.sub("[=;]", "_", n): "x".join(dims) or "scalar" for n, dims in inputs.items()}
    named = (f"{name}={text}" for name, text in texts.items())
    return ";".join(named if len(texts) > 1 else texts.values())


def _has_implicit_batch(run: TrtexecRun, build: TrtexecRun, queries_per_call: int | None) -> bool:
    """Returns whether the engine takes its batch from --batch, and not from its inputs' shapes."""
    if not queries_per_call or build.flag("explicitBatch") is not None:
        return False
    kind = build.facts.get("format", "").lower()
    if kind == "onnx" or build.flag("onnx"):
        return False
    if kind in ("caffe", "uff") or build.flag("deploy") or build.flag("uff"):
        return True
    # trtexec prints "Batch: 1" for a loaded engine of either kind.
    inputs = _input_dims(run)
    return all(len(dims) == 3 for dims in inputs.values()) if inputs else queries_per_call > 1


def _add_batch(
    draft: Draft, run: TrtexecRun, build: TrtexecRun, queries_per_call: int | None
) -> None:
    inputs = _input_dims(run)
    if _has_implicit_batch(run, build, queries_per_call):
        draft.fields["batch"] = queries_per_call
        if inputs:
            draft.fields["model"] = {"shape": _format_shape(inputs)}
        if engine_loaded(build) or not (build.facts or build.command):
            draft.notes.append("The engine is taken to have an implicit batch, set by --batch.")
        return
    if queries_per_call and queries_per_call > 1:
        draft.warnings.append(
            f"--batch={queries_per_call} does nothing to an engine whose batch is in its inputs' "
            "shapes, but trtexec multiplied its throughput by it. That has been undone."
        )
    first_dims = {dims[0] for dims in inputs.values()}
    if len(first_dims) != 1:
        return
    batch, shape = (
        first_dims.pop(),
        _format_shape({name: dims[1:] for name, dims in inputs.items()}),
    )
    # Three dimensions may be those of one image, or of a sequence with its length first.
    if {len(dims) for dims in inputs.values()} <= {1, 3}:
        draft.hints |= {"batch": batch, "shape": shape}
    else:
        draft.fields |= {"batch": int(batch), "model": {"shape": shape}}
        draft.notes.append("The batch is taken to be the inputs' first dimension.")


def _add_device(draft: Draft, run: TrtexecRun) -> None:
    device = run.facts.get("selected device", "")
    draft.fields["environment"] |= {
        "device": device,
        "compute_capability": run.facts.get("compute capability"),
        "device_memory": run.facts.get("device global memory"),
    }
    if _CHIP_ONLY_NAME.fullmatch(device):
        why = f"The log names only the chip, {device}, which several products share."
        draft.notes.append(why)
        draft.why_asked = {"hardware": why}
    elif device:
        draft.fields["hardware"] = {"name": device}


def add_setup(
    draft: Draft, run: TrtexecRun, build: TrtexecRun, queries_per_call: int | None
) -> None:
    """Adds the run's runtime, model, batch and device to the draft.

    `build` is the run that built the engine. `queries_per_call` is how many queries trtexec
    counted for each call.
    """
    settings: dict[str, Any] = {name: is_enabled(run, name) for name in _SWITCHES}
    settings["dla_core"] = dla_core(run)
    settings = {name: value for name, value in settings.items() if value is not None}
    draft.fields["runtime"] = {
        "name": "tensorrt",
        "version": _tensorrt_version(run),
        "settings": settings,
    }
    if settings.get("cuda_graph"):
        draft.fields["options"]["cuda_graph"] = True
    if "dla_core" in settings:
        draft.fields["options"]["device"] = "dla"
    _add_build_settings(draft, build)
    _add_batch(draft, run, build, queries_per_call)
    _add_device(draft, run)
