"""What a trtexec run says of its model, its device and its settings."""

import re
from typing import Any

from benchmarks_site.imports.formats.base import Draft, model_hint
from benchmarks_site.imports.formats.trtexec.runs import Run
from runners.tool_output.trtexec import banner_version

# CUDA names a Jetson by its chip, and an unreleased card not at all.
_NO_PRODUCT = re.compile(r"(?:nvidia )?(?:tegra.*|xavier|orin|thor|graphics device)", re.I)
_NARROWEST_FIRST = ("int4", "int8", "fp8", "bf16", "fp16")
_PRECISION_WORD = r"(?<![a-z\d])(int4|int8|fp8|bf16|fp16|fp32)(?![a-z\d])"
_BUILD_WORD = re.compile(rf"[-_.](?:{_PRECISION_WORD}|bs?\d+(?![a-z\d]))", re.I)
_DIMS = re.compile(r"[1-9]\d{0,8}(?:x[1-9]\d{0,8})*")
# From this release on, the file sets the precision, and three switches have the other default.
_NEW_DEFAULTS_MAJOR = 11
# A setting's label, the flags that turn it on and off, and its default before that release.
_SWITCHES = {
    "data_transfers": ("data transfers", "includeDataTransfers", "noDataTransfers", True),
    "cuda_graph": ("cuda graph", "useCudaGraph", "noCudaGraph", False),
    "spin_wait": ("spin-wait", "useSpinWait", "noSpinWait", False),
}


def whole(text: str | None) -> int | None:
    match = re.match(r"[0-9]{1,9}(?!\d)", text or "")
    return int(match[0]) if match else None


def version(run: Run) -> str | None:
    stated = run.facts.get("tensorrt version", "")
    if re.fullmatch(r"\d{1,2}(?:\.\d{1,4}){1,3}", stated):
        return stated
    return run.version or banner_version(f"[TensorRT v{stated}]")


def _has_new_defaults(run: Run) -> bool:
    return (whole(version(run)) or 0) >= _NEW_DEFAULTS_MAJOR


def switch(run: Run, name: str) -> bool | None:
    label, on, off, old_default = _SWITCHES[name]
    if stated := run.facts.get(label, "").lower():
        return stated.startswith("enabled")
    if run.command is None:
        return None
    if run.flag(on) is not None or run.flag(off) is not None:
        return run.flag(on) is not None
    return old_default != _has_new_defaults(run)


def engine_loaded(run: Run) -> str | None:
    return run.facts.get("load engine") or run.flag("loadEngine")


def engine_saved(run: Run) -> str | None:
    return run.facts.get("save engine") or run.flag("saveEngine")


def _model_file(run: Run) -> str:
    stated = (run.facts.get(label) for label in ("prototxt", "model"))
    flags = map(run.flag, ("onnx", "uff", "deploy"))
    path = next(filter(None, [*stated, *flags, engine_loaded(run)]), "")
    return re.split(r"[/\\]", path)[-1][-200:]


def dla_core(run: Run) -> int | None:
    return whole(run.facts.get("dlacore") or run.flag("useDLACore"))


def batch_flag(run: Run) -> int | None:
    """Up to release 8, trtexec multiplies its count of calls by this, whatever the engine."""
    return whole(run.facts.get("batch") or run.flag("batch")) or None


def _allowed(build: Run) -> str | None:
    """The narrowest precision that the builder could choose. None if its settings don't say."""
    stated = build.facts.get("precision", "").lower()
    is_typed = "strongly" in stated or build.flag("stronglyTyped") is not None
    if engine_loaded(build) or is_typed or _has_new_defaults(build):
        return None
    if not stated and build.command is None:
        return None
    named = [name for name in _NARROWEST_FIRST if name in stated or build.flag(name) is not None]
    if named or build.flag("best") is not None:
        return named[0] if named else "int8"
    if dla_core(build) is not None:
        return "fp16"
    has_tf32 = (whole(build.facts.get("compute capability")) or 0) >= 8
    return "tf32" if has_tf32 and build.flag("noTF32") is None else "fp32"


def _describe_build(draft: Draft, build: Run) -> None:
    file = _model_file(build)
    draft.hints |= model_hint(_BUILD_WORD.sub("", file))
    allowed = _allowed(build)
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
    if (level := whole(build.facts.get("builderoptimizationlevel"))) is not None:
        options["builderOptimizationLevel"] = level
    if (sparsity := build.facts.get("sparsity", "").lower()) in ("enabled", "forced"):
        options["sparsity"] = sparsity


def _inputs(run: Run) -> dict[str, list[str]]:
    """Nothing, unless every size is known."""
    pairs = (pair.rpartition(":") for pair in (run.flag("shapes") or "").split(",") if pair)
    given = run.inputs or {name.strip("'"): dims for name, _, dims in pairs}
    shapes = {name: dims.lower() for name, dims in given.items()}
    is_known = all(_DIMS.fullmatch(dims) for dims in shapes.values())
    return {name: dims.split("x") for name, dims in shapes.items()} if is_known else {}


def _shape(inputs: dict[str, list[str]]) -> str:
    texts = {re.sub("[=;]", "_", n): "x".join(dims) or "scalar" for n, dims in inputs.items()}
    named = (f"{name}={text}" for name, text in texts.items())
    return ";".join(named if len(texts) > 1 else texts.values())


def _is_implicit(run: Run, build: Run, counted: int | None) -> bool:
    """Whether the engine takes its batch from --batch, and has none in its inputs' shapes."""
    if not counted or build.flag("explicitBatch") is not None:
        return False
    kind = build.facts.get("format", "").lower()
    if kind == "onnx" or build.flag("onnx"):
        return False
    if kind in ("caffe", "uff") or build.flag("deploy") or build.flag("uff"):
        return True
    # A loaded engine is given "Batch: 1" whichever kind it is.
    inputs = _inputs(run)
    return all(len(dims) == 3 for dims in inputs.values()) if inputs else counted > 1


def _describe_batch(draft: Draft, run: Run, build: Run, counted: int | None) -> None:
    inputs = _inputs(run)
    if _is_implicit(run, build, counted):
        draft.fields["batch"] = counted
        if inputs:
            draft.fields["model"] = {"shape": _shape(inputs)}
        if engine_loaded(build) or not (build.facts or build.command):
            draft.notes.append("The engine is taken to have an implicit batch, set by --batch.")
        return
    if counted and counted > 1:
        draft.warnings.append(
            f"--batch={counted} does nothing to an engine whose batch is in its inputs' shapes, "
            "but trtexec multiplied its throughput by it. That has been undone."
        )
    leading = {dims[0] for dims in inputs.values()}
    if len(leading) != 1:
        return
    batch, shape = leading.pop(), _shape({name: dims[1:] for name, dims in inputs.items()})
    # Three sizes may be one image's, or a sequence's with its length first.
    if {len(dims) for dims in inputs.values()} <= {1, 3}:
        draft.hints |= {"batch": batch, "shape": shape}
    else:
        draft.fields |= {"batch": int(batch), "model": {"shape": shape}}
        draft.notes.append("The batch is taken to be the inputs' first dimension.")


def _describe_device(draft: Draft, run: Run) -> None:
    device = run.facts.get("selected device", "")
    draft.fields["environment"] |= {
        "device": device,
        "compute_capability": run.facts.get("compute capability"),
        "device_memory": run.facts.get("device global memory"),
    }
    if _NO_PRODUCT.fullmatch(device):
        why = f"The log names only the chip, {device}, which several products share."
        draft.notes.append(why)
        draft.why_asked = {"hardware": why}
    elif device:
        draft.fields["hardware"] = {"name": device}


def describe(draft: Draft, run: Run, build: Run, counted: int | None) -> None:
    """`build` is the run that built the engine, and `counted` the queries that a call counts as."""
    settings: dict[str, Any] = {name: switch(run, name) for name in _SWITCHES}
    settings["dla_core"] = dla_core(run)
    settings = {name: value for name, value in settings.items() if value is not None}
    draft.fields["runtime"] = {"name": "tensorrt", "version": version(run), "settings": settings}
    if settings.get("cuda_graph"):
        draft.fields["options"]["cuda_graph"] = True
    if "dla_core" in settings:
        draft.fields["options"]["device"] = "dla"
    _describe_build(draft, build)
    _describe_batch(draft, run, build, counted)
    _describe_device(draft, run)
