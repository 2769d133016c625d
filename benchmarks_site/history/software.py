"""The facts of a result that an upgrade changes, and that otherwise stay as they are."""

from benchmarks_site.catalog.names import runtime_name
from runners.protocol import MAX_NAME_CHARS, ResultDocument

# By their keys in a result's environment. Readings, such as clocks and heat, differ in every run.
_ENVIRONMENT = {
    "gpu_driver": "driver",
    "gpu_driver_cuda": "driver's CUDA",
    "driver": "driver",
    "cuda": "CUDA",
    "cudnn": "cuDNN",
    "jetpack": "JetPack",
    "l4t": "L4T",
    "kernel_driver": "kernel driver",
    "openvino_build": "OpenVINO build",
    "kernel": "kernel",
    "os": "OS",
    "cpu_governor": "CPU governor",
    "python": "Python",
    "numpy": "NumPy",
}
_HASH_CHARS = 12


def _printable(value: object) -> str:
    """The environment is free-form, and PostgreSQL can't store a null character."""
    if not isinstance(value, str | int | float):
        return ""
    return "".join(char if char.isprintable() else " " for char in str(value)[:MAX_NAME_CHARS])


def software_of(document: ResultDocument) -> dict[str, str]:
    """Versions by name, the runtime's first. What is unknown is left out."""
    facts = [
        (runtime_name(document.runtime.name), document.runtime.version),
        *((name, document.environment.get(key)) for key, name in _ENVIRONMENT.items()),
        ("runner", document.runner and document.runner.version),
        ("model file", (document.model.file_sha256 or "")[:_HASH_CHARS]),
        # A run that failed states the precision that was asked for, not one that ran.
        ("precision", None if document.status == "failed" else document.precision),
    ]
    return {name: text for name, value in facts if (text := _printable(value).strip())}
