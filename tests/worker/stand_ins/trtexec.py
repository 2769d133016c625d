"""Stands in strictly for TensorRT's trtexec, with each release's flags, defaults and files.

Outputs are real, from ONNX Runtime. Timings are made up: a call's kernels take 1 ms, or 9 ms
during the warm-up, and each of its copies 0.25 ms. A wrong timing flag shows in the latency.

Variables:
  STAND_IN_TRTEXEC_FAULT       a key of FAULTS, or: killed, no_files, nan, no_copies
  STAND_IN_TRTEXEC_DLA_OPS     the operators that the DLA takes; all by default
  STAND_IN_TRTEXEC_COMPUTE_MS  instead of 1
"""

import json
import os
import shlex
import signal
import sys
import time
from pathlib import Path

VERSIONS = ("7.1.3", "8.0.1", "8.2.1", "8.5.2", "10.3.0", "11.0.0")
LATENCY_MS = 1.5
FAULTS = {
    "unsupported": "[E] [TRT] No importer registered for op: Mystery",
    "no_gpu": "Cuda failure: no CUDA-capable device is detected",
}

_ALWAYS = """onnx saveEngine loadEngine minShapes optShapes maxShapes shapes loadInputs iterations
warmUp duration exposeDMA useSpinWait useCudaGraph noTF32 useDLACore allowGPUFallback avgTiming
exportTimes exportOutput exportProfile verbose help"""
# These flags map to the first release that has them, and the first that no longer does.
_SPANS = {
    "fp16 int8 best": ((7,), (11,)),
    "bf16": ((9,), (11,)),
    "stronglyTyped": ((9,), (99,)),
    "explicitBatch workspace buildOnly": ((7,), (10,)),
    "noDataTransfers separateProfileRun": ((8,), (99,)),
    "exportLayerInfo profilingVerbosity": ((8, 2), (99,)),
    "memPoolSize": ((8, 4), (99,)),
    "skipInference builderOptimizationLevel": ((8, 6), (99,)),
    "includeDataTransfers noCudaGraph noSpinWait": ((11,), (99,)),
}


def install(folder, version, python=sys.executable):
    """Writes the program, and returns the variables that make a worker use it."""
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "trtexec"
    command = [python, "-I", __file__, version, str(folder / "calls.jsonl")]
    program.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    program.chmod(0o755)
    return {"PARETOBOARD_TRTEXEC": str(program)}


def calls(folder):
    """Returns the flags of each run so far, other than --help."""
    return [json.loads(line) for line in (folder / "calls.jsonl").read_text().splitlines()]


class Failure(Exception):
    pass


def say(text, level="I"):
    print(f"[01/01/2026-00:00:00] [{level}] {text}", flush=True)


def pairs(text):
    return dict(item.rsplit(":", 1) for item in text.split(",")) if text else {}


def shapes_in(text):
    return {name: [int(size) for size in sizes.split("x")] for name, sizes in pairs(text).items()}


def layer_name(nodes):
    return " + ".join(node.name or f"node_of_{node.output[0]}" for node in nodes)


class Trtexec:
    def __init__(self, version, arguments):
        self.version = (*map(int, version.split(".")), 0, 0)[:3]
        self.flags = dict(argument.removeprefix("--").partition("=")[::2] for argument in arguments)
        self.fault = os.environ.get("STAND_IN_TRTEXEC_FAULT")
        self.known = _ALWAYS.split()
        for names, (first, gone) in _SPANS.items():
            self.known += names.split() if first <= self.version < gone else []

    def banner(self, word):
        major, minor, patch = self.version
        number = f"{major}{minor:0{2 if major >= 10 else 1}}{patch:02}"
        print(f"&&&& {word} TensorRT.trtexec{f' [TensorRT v{number}]' * (major >= 8)} # trtexec")

    def run(self):
        if "help" in self.flags:
            print("".join(f"  --{name:26}What it does\n" for name in self.known))
            print(" " * 30 + "--fp16, --workspace and --noCudaGraph are only mentioned here.")
            return
        for name in self.flags.keys() - set(self.known):
            raise Failure(f"Unknown option: --{name}")
        if self.fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.fault in FAULTS:
            print(FAULTS[self.fault], file=sys.stderr)
            raise Failure("Engine set up failed")
        if int(self.flags.get("useDLACore", 0)) > 1:
            raise Failure(f"Cannot create DLA engine, {self.flags['useDLACore']} not available")
        if "onnx" in self.flags:
            engine = self.build()
        else:
            engine = json.loads(Path(self.flags["loadEngine"]).read_text())
        if not self.flags.keys() & {"buildOnly", "skipInference"}:
            self.infer(engine)

    def build(self):
        import onnx

        graph = onnx.load(self.flags["onnx"]).graph
        weights = {weight.name for weight in graph.initializer}
        declared = {
            item.name: [size.dim_value or None for size in item.type.tensor_type.shape.dim]
            for item in graph.input
            if item.name not in weights
        }
        given = shapes_in(self.flags.get("optShapes"))
        dynamic = [name for name, shape in declared.items() if None in shape]
        if given and not dynamic:
            raise Failure("Static model does not take explicit shapes")
        shapes = {name: given.get(name, [s or 1 for s in declared[name]]) for name in declared}
        engine = {"onnx": self.flags["onnx"], "shapes": shapes, "dynamic": dynamic}

        groups = []
        for node in graph.node:
            if node.op_type == "Relu" and groups:
                groups[-1].append(node)
            elif not node.op_type.endswith(("QuantizeLinear", "DequantizeLinear", "Cast")):
                groups.append([node])
        dla_ops = os.environ.get("STAND_IN_TRTEXEC_DLA_OPS")
        on_dla = [g for g in groups if dla_ops is None or g[0].op_type in dla_ops.split(",")]
        on_dla = on_dla if "useDLACore" in self.flags else []
        on_gpu = [group for group in groups if group not in on_dla]
        if "useDLACore" in self.flags:
            if on_gpu and "allowGPUFallback" not in self.flags:
                raise Failure("A layer is not supported on DLA and GPU fallback is not enabled")
            self.list_places(on_dla, on_gpu)
        if "exportLayerInfo" in self.flags:
            self.describe(graph, on_dla, on_gpu)
        engine["layers"] = [f"{{{','.join(n.name for g in on_dla for n in g)}}}"] if on_dla else []
        engine["layers"] += [layer_name(group) for group in on_gpu]
        Path(self.flags["saveEngine"]).write_text(json.dumps(engine))
        return engine

    def list_places(self, on_dla, on_gpu):
        dla, gpu = ([" + ".join(n.name for n in g) for g in side] for side in (on_dla, on_gpu))
        if self.version < (8,):
            say("[TRT] --------------- Layers running on DLA: ")
            say("[TRT] " + (f"{{{','.join(dla)}}}, " if dla else ""))
            say("[TRT] --------------- Layers running on GPU: ")
            say("[TRT] " + "".join(f"{name}, " for name in gpu))
        else:
            say("[TRT] ---------- Layers Running on DLA ----------")
            if dla:
                say(f"[TRT] [DlaLayer] {{ForeignNode[{dla[0]}...{dla[-1]}]}}")
            say("[TRT] ---------- Layers Running on GPU ----------")
            for name in ["COPY: Reformatting CopyNode for Network Input", *gpu]:
                say(f"[TRT] [GpuLayer] {name}")
        say("[TRT] Detected 1 inputs and 1 output network tensors.")

    def describe(self, graph, on_dla, on_gpu):
        typed = self.version >= (11,)
        if any(n.op_type == "QuantizeLinear" for n in graph.node):
            if not typed and "int8" not in self.flags:
                raise Failure("Int8 precision has been set for a layer, but is not enabled")
            long, short = "Int8", "Int8"
        elif any(w.data_type == 10 for w in graph.initializer) if typed else "fp16" in self.flags:
            long, short = "FP16", "Half"
        else:
            long, short = ("BF16", "BFloat16") if "bf16" in self.flags else ("FP32", "Float")
        written = short if self.version >= (10,) else f"Row major linear {long} format"
        tensors = [{"Datatype" if typed else "Format/Datatype": written}]
        tf32 = long == "FP32" and "noTF32" not in self.flags
        kinds = {"Conv": "CaskConvolution", "Gemm": "gemm", "MatMul": "gemm", "Reshape": "NoOp"}
        layers = [{"Name": "{ForeignNode[a...b]}", "LayerType": "DLA"}] if on_dla else []
        layers += [
            {
                "Name": layer_name(group),
                "LayerType": kinds.get(group[0].op_type, "kgen"),
                "Inputs": tensors,
                "TacticName": "sm80_xmma_f32f32_tf32f32_f32" if tf32 else "sm80_xmma",
            }
            for group in on_gpu
        ]
        if self.flags.get("profilingVerbosity") != "detailed":
            layers = [layer["Name"] for layer in layers]
        Path(self.flags["exportLayerInfo"]).write_text(json.dumps({"Layers": layers}))

    def outputs(self, engine):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import numpy as np
        import onnxruntime

        given = shapes_in(self.flags.get("shapes"))
        if any(given.get(name) != engine["shapes"][name] for name in engine["dynamic"]):
            raise Failure("Supplied binding dimensions are outside the optimization profile")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(engine["onnx"], options, ["CPUExecutionProvider"])
        files, inputs = pairs(self.flags.get("loadInputs")), {}
        for item in session.get_inputs():
            name = item.type[len("tensor(") : -1]
            dtype = {"float": "float32", "double": "float64"}.get(name, name)
            narrow = {"float64": "float32", "int64": "int32" if self.version < (9,) else "int64"}
            values = np.fromfile(files[item.name], narrow.get(dtype, dtype))
            if values.size != np.prod(engine["shapes"][item.name]):
                raise Failure(f"Unexpected file size for input file: {files[item.name]}")
            inputs[item.name] = values.astype(dtype).reshape(engine["shapes"][item.name])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs), strict=True))

    def trace(self):
        new = self.version >= (11,)
        copies = (
            "includeDataTransfers" in self.flags if new else "noDataTransfers" not in self.flags
        )
        graph = "noCudaGraph" not in self.flags if new else "useCudaGraph" in self.flags
        spins = "noSpinWait" not in self.flags if new else "useSpinWait" in self.flags
        copy_ms = 0.25 if copies and self.fault != "no_copies" else 0
        steady_ms = float(os.environ.get("STAND_IN_TRTEXEC_COMPUTE_MS", 1))
        steady_ms += 0.01 * (not spins) + 0.02 * ("exposeDMA" not in self.flags) - 0.04 * graph
        warmup_ms = int(self.flags.get("warmUp", 200))
        end_ms = warmup_ms + 1000 * int(self.flags.get("duration", 3))
        into, out = ("inMs", "outMs") if self.version < (8,) else ("h2dMs", "d2hMs")
        rows, warmups, now_ms = [], 0, 0.1
        while len(rows) < int(self.flags.get("iterations", 10)) + warmups or now_ms < end_ms:
            start_ms = now_ms + copy_ms
            warmups += start_ms < warmup_ms
            compute_ms = 9 if start_ms < warmup_ms or not rows else steady_ms
            now_ms = start_ms + compute_ms + copy_ms
            row = {"startComputeMs": start_ms, "endComputeMs": start_ms + compute_ms}
            rows.append(row | {into: copy_ms, out: copy_ms, "latencyMs": compute_ms + 2 * copy_ms})
        return rows, warmups, now_ms

    def export_profile(self, engine, count):
        """Writes a profile in which a layer takes 0.25 ms.

        Its first call takes 9 ms, unless the profile has a separate run.
        """
        first_ms = 0.25 if "separateProfileRun" in self.flags else 9
        total_ms = first_ms + 0.25 * (count - 1)
        times = {"timeMs": total_ms, "averageMs": total_ms / count}
        times |= {"medianMs": 0.25} if self.version >= (8, 4) else {}
        names = [f"Reformatting CopyNode for Input Tensor 0 to {n}" for n in engine["layers"][:1]]
        rows = [{"name": name} | times for name in [*names, *engine["layers"]]]
        Path(self.flags["exportProfile"]).write_text(json.dumps([{"count": count}, *rows]))

    def infer(self, engine):
        outputs = self.outputs(engine)
        rows, warmups, end_ms = self.trace()
        say("Starting inference" + " threads" * (self.version < (8,)))
        time.sleep(end_ms / 1000)
        # Release 7 multiplies by an implicit batch, which is 0 for ONNX.
        say(f"Warmup completed {warmups * (self.version >= (8,))} queries over 200 ms")
        if self.fault == "no_files":
            say("Error occurred during inference", "E")
            return
        if "exportTimes" in self.flags:
            kept = rows[warmups:] if self.version >= (8, 5) else rows
            Path(self.flags["exportTimes"]).write_text(json.dumps(kept))
        if "exportProfile" in self.flags:
            self.export_profile(engine, len(rows))
        if "exportOutput" in self.flags:
            entries = []
            for name, array in reversed(outputs.items()):
                words = [f"{v:g}" if array.dtype.kind == "f" else str(int(v)) for v in array.flat]
                words[0] = "-nan" if self.fault == "nan" else words[0]
                sizes = "x".join(map(str, array.shape))
                entries.append(
                    f'{{ "name" : "{name}"\n  , "dimensions" : "{sizes}"\n'
                    f'  , "values" : [ {", ".join(words)} ]\n  }}\n'
                )
            Path(self.flags["exportOutput"]).write_text(f"[\n  {', '.join(entries)}]\n")


def main(version, record, *arguments):
    # Starting thread pools takes longer than these models do.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    program = Trtexec(version, arguments)
    if "help" not in program.flags:
        with Path(record).open("a") as file:
            print(json.dumps(program.flags), file=file)
    program.banner("RUNNING")
    try:
        program.run()
    except Failure as failure:
        say(failure, "E")
        program.banner("FAILED")
        return 1
    program.banner("PASSED")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
