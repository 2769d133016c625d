"""Measures the ceilings of a profile's roofline, on the device and threads that the run used."""

from __future__ import annotations

import tempfile
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from runners.benchmark.prepared_model import PreparedModel
from runners.benchmark.worker_process import WorkerError
from runners.protocol.result import Peaks

if TYPE_CHECKING:
    from runners.benchmark.measure import Measurement

_SPAN_S = 0.3
# Whichever BLAS NumPy has reads one of these as it loads.
_BLAS_THREADS = (
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_MEASURED: WeakKeyDictionary[PreparedModel, dict[tuple[Any, ...], Peaks | None]] = (
    WeakKeyDictionary()
)


def measure_peaks(measurement: Measurement) -> Peaks | None:
    """None where they can't be had. Like configurations of one run share a measurement."""
    asked, shared = measurement.configuration, measurement.shared
    if asked.device.kind not in ("cpu", "cuda"):
        return None
    precision = measurement.found.facts.get("precision")
    if precision in (None, "mixed", "unknown"):
        precision = measurement.precision
    threads = asked.threads or shared.default_threads
    # OpenVINO has kernels that the others lack, such as bf16, but is slow to start.
    runtimes = ("onnxruntime", "openvino") if asked.runtime == "openvino" else ("onnxruntime",)
    key = (asked.device.label, threads, precision, runtimes)
    measured = _MEASURED.setdefault(shared, {})
    if measured.get(key) is None:
        measured[key] = _measure(measurement, threads, precision, runtimes)
    return measured[key]


def _measure(
    measurement: Measurement, threads: int, precision: Any, runtimes: tuple[str, ...]
) -> Peaks | None:
    asked, shared = measurement.configuration, measurement.shared
    if measurement.workload is None:
        return None
    try:
        with tempfile.TemporaryDirectory(dir=shared.folder) as folder:
            reply = shared.work(
                "peaks",
                measurement.workload,
                shared.interpreters.python(asked.runtime),
                {**asked.device.variables(), **dict.fromkeys(_BLAS_THREADS, str(threads))},
                runtime=asked.runtime,
                device=asked.device.for_worker(),
                threads=threads,
                precision=precision,
                fusion=None,
                runtimes=runtimes,
                artefact_dir=folder,
                span_s=min(_SPAN_S, shared.effort.budget.min_s),
            )
    except WorkerError as error:
        measurement.found.warnings.append(f"The device's peaks were not measured. {error}")
        return None
    product, copy = reply["product"], reply["copy"]
    if not (product or copy):
        return None
    methods = " and of ".join(figure["method"] for figure in (product, copy) if figure)
    on_threads = f", on {threads} thread{'s' * (threads > 1)}" if asked.device.kind == "cpu" else ""
    return Peaks(
        precision=product["precision"] if product else precision,
        method=f"The fastest of {methods}{on_threads}.",
        gflop_per_s=product and round(product["billions_per_s"], 3),
        gb_per_s=copy and round(copy["billions_per_s"], 3),
    )
