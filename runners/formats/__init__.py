"""Holds the table of model formats. Importing it loads none of them, and needs no package."""

from __future__ import annotations

from dataclasses import dataclass

from runners.worker.runtimes import REFERENCE_RUNTIME


@dataclass(frozen=True)
class ModelFormat:
    """Says how to recognise a format's files, and which code reads, runs and converts them."""

    title: str
    suffix: str
    # This is an offset, and the bytes that every file of the format has there.
    signature: tuple[int, bytes] | None = None
    # This names the LoadedModel subclass, as "module:Class". Without one, the format's files can be
    # estimated but not timed.
    model_class: str | None = None
    # The model class imports these modules. Each must have the same name for pip.
    packages: tuple[str, ...] = ("numpy",)
    # All outputs are checked against this runtime's unoptimised outputs on the CPU.
    reference_runtime: str | None = None
    # A worker calls this module's `write_variant(request)` to convert the precision.
    converter: str | None = None
    # These files are looked for in a Hugging Face repository when the user names none.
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
# The zoo's models are in this format. It has no signature, so any unrecognised file is assumed to
# be in it.
DEFAULT_FORMAT = "onnx"
