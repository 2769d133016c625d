"""Runs a model with TensorRT through trtexec, which every Jetson has, whatever its Python.

Inputs go to trtexec as raw files, and the outputs are read from what it prints. The builder's log
and the layers that trtexec exports show what an engine holds.
"""

import json
import re
import statistics
import tempfile
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import numpy as np

from runners.tool_output.kernels import overall_precision
from runners.tool_output.trtexec import (
    EngineLayer,
    TrtexecCall,
    error_cause,
    precision_of,
    profile_of,
    read_calls,
    read_layers,
)
from runners.worker.messages import ExecutionFacts, ModelRequest
from runners.worker.protobuf import ModelSignature, read_signature
from runners.worker.runtimes.base import Arrays, Backend, BackendError, Progress
from runners.worker.runtimes.tensorrt import program
from runners.worker.runtimes.tensorrt.program import (
    TrtexecLog,
    budget_flags,
    find_trtexec,
    timed_run,
)
from runners.worker.timing import Budget

_FIRST_MAJOR_WITH_INT64 = 9
# The file is JSON only while every value is finite: others are written as nan, -nan and inf.
_OUTPUT = re.compile(
    r'"name"\s*:\s*"(.*?)"\s*,\s*"dimensions"\s*:\s*"(.*?)"\s*,\s*"values"\s*:\s*\[([^\]]*)\]'
)
# From 10.4, this comes before the values of an output whose shape depends on the data, such as
# NonZero's. Its "dimensions" then hold -1 or an upper bound.
_FINAL_SHAPE = re.compile(r"Final shape is (.*?) reported by the output allocator\.")
_ARITHMETIC = re.compile(r"conv(?!ert)|gemm|fullyconnected|matmul|matrixmul|correlation", re.I)
_IDLE = ("noop", "constant", "shape_call", "signal", "wait")
# These layers are whole subgraphs, which show only the types at their edges.
_OPAQUE = ("myelin", "dla")
_COPY = re.compile(r"reformat|(to|from) nvm|finish$", re.I)


def _is_fused(layer: EngineLayer) -> bool:
    name, sources = layer.get("Name", ""), str(layer.get("Metadata", "")).count("[ONNX Layer:")
    return sources > 1 or bool(re.search(r" \+ |^PWN\(.*,|^\{.*\.\.\.", name))


def _layers_in_log(log: str, place: str) -> Optional[List[str]]:
    """Returns the layers under the builder's "Layers running on" heading, if it has one."""
    section = re.split(f"Layers running on {place}.*\n", log, flags=re.I)
    if len(section) == 1:
        return None
    lines = [re.sub(r"^.*?\[TRT\] ?", "", line) for line in section[-1].splitlines()]
    tagged = [line for line in lines if line.startswith(f"[{place.capitalize()}Layer]")]
    if tagged or not lines or not lines[0].rstrip().endswith(","):
        return tagged
    # Release 7 writes one line, with a comma after each name.
    return [name for name in lines[0].split(",") if name.strip()]


def _dla_placement(layers: List[EngineLayer], log: str) -> Dict[str, int]:
    """Counts the layers on the DLA, and those that fell back to the GPU."""
    on_dla, on_gpu = _layers_in_log(log, "DLA"), _layers_in_log(log, "GPU")
    if on_dla is None or on_gpu is None:
        if not layers:
            raise BackendError("trtexec did not say which layers it put on the DLA.")
        on_dla = [layer["Name"] for layer in layers if layer["LayerType"] == "DLA"]
        on_gpu = [
            layer["Name"] for layer in layers if layer["LayerType"] not in ("DLA", "Reformat")
        ]
    # Copies in and out of the DLA's layout are no fallback.
    return {"DLA": len(on_dla), "GPU": sum(not _COPY.search(name) for name in on_gpu)}


def engine_facts(
    layers: List[EngineLayer], log: str, allowed_precision: str, on_dla: bool
) -> ExecutionFacts:
    """Returns the engine's precision, kernel counts and placement."""
    kernels = [layer for layer in layers if layer["LayerType"].lower() not in _IDLE]
    arithmetic = [layer for layer in kernels if _ARITHMETIC.search(layer["LayerType"])]
    precisions = list(filter(None, map(precision_of, arithmetic)))
    opaque = any(layer["LayerType"].lower() in _OPAQUE for layer in kernels)
    # The layers outside an opaque subgraph name the precision only if they include the allowed one.
    if precisions and not (opaque and allowed_precision not in precisions):
        precision, notes = overall_precision(precisions)
    else:
        precision = allowed_precision
        notes = [
            f"trtexec does not show what each layer computed in; {allowed_precision} was allowed."
        ]
    facts: ExecutionFacts = {"precision": precision, "notes": notes}
    if kernels:
        facts.update({"kernels": len(kernels), "fused_kernels": sum(map(_is_fused, kernels))})
    if on_dla:
        facts.update({"placement": _dla_placement(kernels, log), "target": "DLA"})
        if all(facts["placement"].values()):
            notes.append("TensorRT may count a whole subgraph on the DLA as one layer.")
    else:
        # An engine has nowhere else to run. If it does not show its layers, it counts as one.
        facts.update({"placement": {"GPU": len(kernels) or 1}, "target": "GPU"})
    return facts


def read_profile(text: str, layers: List[EngineLayer], log: str, on_dla: bool) -> Dict[str, Any]:
    """Returns the profile from the text that --exportProfile wrote."""
    try:
        head, *rows = json.loads(text, strict=False)
    except ValueError:
        raise BackendError(
            "trtexec's profile is not JSON: a node's name may hold a quote."
        ) from None
    profile = profile_of(rows, layers, log, on_dla)
    # It lists every reformat that it planned, with no time for those that it found no need for.
    kernels = [kernel for kernel in profile["kernels"] if kernel["time_ms"] or not kernel["role"]]
    return {**profile, "calls": head["count"] or None, "kernels": kernels}


def _name_value_pair(name: str, value: str) -> str:
    # trtexec splits at the last colon, so names like input:0 are safe.
    if re.search("[,']", name):
        raise BackendError(f"trtexec can't take an input named {name}. Rename it.")
    return f"{name}:{value}"


def _shape_flags(signature: ModelSignature, inputs: Arrays, *flags: str) -> List[str]:
    """Returns these flags with the shapes of the dynamic inputs, or none for a static model.

    trtexec silently uses 1s for a dynamic input with no shape, and refuses shapes for a static
    model.
    """
    shapes = ",".join(
        _name_value_pair(item.name, "x".join(map(str, inputs[item.name].shape)))
        for item in signature.inputs
        if item.dynamic
    )
    return [f"{flag}={shapes}" for flag in flags if shapes]


def _cast_for_engine(name: str, array: Any, major: int) -> Any:
    """Casts an input to the engine's type, since trtexec reads raw bytes without checking."""
    if array.dtype == np.float64:
        return array.astype(np.float32)
    if array.dtype == np.int64 and major < _FIRST_MAJOR_WITH_INT64:
        narrow = array.astype(np.int32)
        if (narrow != array).any():
            raise BackendError(f"Input {name} needs 64-bit integers, which TensorRT {major} lacks.")
        return narrow
    return array


def write_inputs(inputs: Arrays, major: int, folder: Path) -> str:
    """Writes the inputs as raw files, and returns the flag that loads them.

    The paths are relative, since a comma or colon in a path would split the flag.
    """
    pairs = []
    for index, (name, array) in enumerate(inputs.items()):
        _cast_for_engine(name, array, major).tofile(str(folder / f"input{index}.raw"))
        pairs.append(_name_value_pair(name, f"input{index}.raw"))
    return f"--loadInputs={','.join(pairs)}"


def read_outputs(text: str, signature: ModelSignature) -> List[Any]:
    """Returns the outputs in the model's order and types. trtexec lists them in any order."""
    printed = {name: (sizes, values) for name, sizes, values in _OUTPUT.findall(text)}
    outputs = []
    for item in signature.outputs:
        if item.name not in printed:
            raise BackendError(f"trtexec did not export the output {item.name}.")
        sizes, values = printed[item.name]
        final = _FINAL_SHAPE.search(values)
        if final:
            sizes, values = final.group(1), values[final.end() :]
        shape = [int(size) for size in re.findall(r"-?\d+", sizes)]
        parse = float if item.dtype.startswith("float") else int
        try:
            numbers = [parse(word) for word in values.replace(",", " ").split()]
            outputs.append(np.array(numbers, item.dtype).reshape(shape))
        except ValueError as error:
            raise BackendError(f"trtexec's output {item.name} can't be read: {error}") from error
    return outputs


def _require_exported(path: Path, log: TrtexecLog) -> Path:
    # trtexec can report PASSED after an error.
    if not path.exists() or not path.stat().st_size:
        raise BackendError(f"trtexec wrote no {path.name}: {error_cause(log.text)}")
    return path


class TensorRt(Backend):
    def __init__(self, request: ModelRequest, inputs: Arrays) -> None:
        super().__init__(request, inputs)
        self.program = find_trtexec()
        kind = request["device"]["kind"]
        if kind not in self.device_kinds():
            raise BackendError(f"TensorRT {self.program.version} can't run on {kind}.")
        self.model_path, self.precision_flags = program.file_and_precision_flags(
            self.program, request
        )
        self.signature = read_signature(self.model_path)
        self.folder = Path(request["artefact_dir"]).absolute()
        self.engine_path = self.folder / "model.engine"
        self.layers_path = self.folder / "layers.json"
        self.timed_outputs: Optional[List[Any]] = None

    @staticmethod
    def version() -> str:
        return find_trtexec().version

    @staticmethod
    def device_kinds() -> List[str]:
        return ["cuda", "dla"] if "--useDLACore" in find_trtexec().flags else ["cuda"]

    def _build_flags(self) -> List[str]:
        core = program.core_flags(self.request["device"])
        return [
            *self.precision_flags,
            *program.builder_flags(self.program, self.request["options"]),
            *([*core, "--allowGPUFallback"] if core else []),
        ]

    def _layers(self) -> List[EngineLayer]:
        path = self.layers_path
        return read_layers(path.read_text("utf-8", "replace")) if path.exists() else []

    def build(self, progress: Progress) -> ExecutionFacts:
        arguments = [
            f"--onnx={Path(self.model_path).absolute()}",
            f"--saveEngine={self.engine_path}",
            *self._build_flags(),
            *_shape_flags(self.signature, self.inputs, "--minShapes", "--optShapes", "--maxShapes"),
        ]
        if "--exportLayerInfo" in self.program.flags:
            arguments += ["--profilingVerbosity=detailed", f"--exportLayerInfo={self.layers_path}"]
        log = self.program.run(arguments, self.folder)
        _require_exported(self.engine_path, log)

        allowed, on_dla = self.request["precision"], self.request["device"]["kind"] == "dla"
        if allowed == "bf16" and "--bf16" not in self.precision_flags:
            allowed = "unknown"  # Only the file decides, and it may well be fp32.
        return engine_facts(self._layers(), log.text, allowed, on_dla)

    def load(self) -> None:
        """Checks that the engine exists. Each run of trtexec loads it for itself."""
        if not self.engine_path.exists():
            raise BackendError("The TensorRT engine has not been built.")

    def _call_flags(self, inputs: Arrays, folder: Path) -> List[str]:
        return [
            f"--loadEngine={self.engine_path}",
            *program.core_flags(self.request["device"]),
            *_shape_flags(self.signature, inputs, "--shapes"),
            write_inputs(inputs, self.program.major, folder),
            *program.timing_flags(self.program),
        ]

    def _run(
        self, inputs: Arrays, length_flags: List[str]
    ) -> Tuple[List[Any], List[TrtexecCall], TrtexecLog]:
        # A new folder keeps an earlier run's files from being mistaken for this one's.
        with tempfile.TemporaryDirectory(dir=str(self.folder)) as name:
            folder = Path(name)
            arguments = [
                *self._call_flags(inputs, folder),
                *length_flags,
                "--exportTimes=times.json",
                "--exportOutput=outputs.json",
            ]
            log = self.program.run(arguments, folder)
            calls = read_calls(_require_exported(folder / "times.json", log).read_text())
            outputs_text = _require_exported(folder / "outputs.json", log).read_text(
                "utf-8", "replace"
            )
        return read_outputs(outputs_text, self.signature), calls, log

    def _run_briefly(
        self, inputs: Arrays, calls: int
    ) -> Tuple[List[Any], List[TrtexecCall], TrtexecLog]:
        return self._run(inputs, ["--warmUp=0", "--duration=0", f"--iterations={calls}"])

    def infer(self, inputs: Arrays) -> List[Any]:
        # The outputs that get checked are those of the very calls that were timed.
        if inputs is self.inputs and self.timed_outputs is not None:
            return self.timed_outputs
        return self._run_briefly(inputs, 1)[0]

    def _rough_latency_s(self) -> float:
        """Estimates a call once for each engine, since trtexec starts slowly on a small board."""
        path = self.folder / "rough_latency_s"
        if not path.exists():
            calls = self._run_briefly(self.inputs, 3)[1]
            latencies_s = [call.latency_ms / 1000 for call in calls]
            path.write_text(str(statistics.median(latencies_s or [0])))
        return float(path.read_text())

    def time_itself(self, budget: Budget) -> Dict[str, Any]:
        length_flags = budget_flags(budget, self._rough_latency_s())
        self.timed_outputs, calls, log = self._run(self.inputs, length_flags)
        return timed_run(calls, log, budget)

    def profile(self, budget: Budget) -> Dict[str, Any]:
        """Times each layer. The profiler counts every call, so an unprofiled run warms up first."""
        warmup_flags = self.program.offered("--separateProfileRun")
        length_flags = budget_flags(budget._replace(warmup_s=0), self._rough_latency_s())
        with tempfile.TemporaryDirectory(dir=str(self.folder)) as name:
            folder = Path(name)
            arguments = [*self._call_flags(self.inputs, folder), *length_flags, *warmup_flags]
            log = self.program.run([*arguments, "--exportProfile=profile.json"], folder)
            text = _require_exported(folder / "profile.json", log).read_text("utf-8", "replace")
        on_dla = self.request["device"]["kind"] == "dla"
        profile = read_profile(text, self._layers(), log.text, on_dla)
        if not warmup_flags:
            profile["notes"].append(
                "This trtexec has no --separateProfileRun, so its first calls may be counted too."
            )
        return profile

    def settings(self) -> Dict[str, Any]:
        return {
            "build_flags": " ".join(self._build_flags()),
            "timing_flags": " ".join(program.timing_flags(self.program)),
            "tf32": self.request["precision"] == "tf32",
            "data_transfers": True,
            "host_memory": "pinned",
            "cuda_graph": False,
            "spin_wait": True,
        }


BACKEND = TensorRt
