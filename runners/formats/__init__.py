"""The table of model formats. Importing it loads none of them, and needs no package."""

from __future__ import annotations

from dataclasses import dataclass

from runners.worker.runtimes import REFERENCE_RUNTIME


@dataclass(frozen=True)
class ModelFormat:
    """Says how to recognise a format's files, and which code reads, runs and converts them."""

    title: str
    suffix: str
    # The bytes that every such file has, and their offset from its start.
    signature: tuple[int, bytes] | None = None
    # "module:Class" of its LoadedModel. Without one, its files can't be timed, only estimated.
    model_class: str | None = None
    # The modules that this class imports. Each must have the same name for pip.
    packages: tuple[str, ...] = ("numpy",)
    # The runtime whose unoptimised outputs on the CPU all others are checked against.
    reference_runtime: str | None = None
    # A module with `write_variant(request)`, which a worker calls to convert the precision.
    converter: str | None = None
    # The files to look for in a Hugging Face repository when the user names none.
    hub_files: tuple[str, ...] = ()


# Runtimes list the formats that they take by these keys.
FORMATS = {
    "onnx": ModelFormat(
        "ONNX",
        ".onnx",
        model_class="runners.formats.onnx.model:OnnxModel",
        packages=("numpy", "onnx"),
        reference_runtime=REFERENCE_RUNTIME,
        converter="runners.formats.onnx.conversion",
        hub_files=("onnx/model.onnx", "model.onnx"),
    ),
    # Only Vela takes these, and it reads them itself.
    "tflite": ModelFormat("TensorFlow Lite", ".tflite", signature=(4, b"TFL3")),
}
# The zoo's models are in this format. It has no signature, so any unrecognised file is tried as it.
DEFAULT_FORMAT = "onnx"
