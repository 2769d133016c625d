"""Measures the fastest that a device multiplies matrices and moves memory.

Other work on the machine only ever adds time, so each figure is the best of many short calls.
"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator, List, NamedTuple, Optional

from runners.worker.messages import PeaksRequest, Reply
from runners.worker.protobuf import (
    Chain,
)
from runners.worker.runtimes import REFERENCE_RUNTIME, RUNTIMES, backend_class
from runners.worker.runtimes.spec import RunSettings
from runners.worker.timing import time_s

_MIB = 2**20
_LEAST_CALLS = 3
_CPUS = Path("/sys/devices/system/cpu")
# Each thread's operands stay in its cache. Narrower types need longer sums to reach their peak.
_CPU_ROWS, _CPU_WIDTHS, _CPU_DEPTH = 192, {"fp32": 384, "fp16": 512, "bf16": 768, "int8": 1024}, 4
_GPU_ROWS, _GPU_WIDTH, _GPU_DEPTH = (512, 16384), 2048, 16
# A GPU that takes this long over the smaller product is full already.
_GPU_FULL_S = 0.01
_GPU_COPY_BYTES = 256 * _MIB


class Figure(NamedTuple):
    billions_per_s: float
    method: str
    precision: str = "unknown"


def _best_s(action: Callable[[], object], span_s: float) -> float:
    action()
    times_s: List[float] = []
    end_s = time.perf_counter() + span_s
    while len(times_s) < _LEAST_CALLS or time.perf_counter() < end_s:
        times_s.append(time_s(action))
    return min(times_s)


def _chain_s(request: PeaksRequest, chain: Chain, runtime: str, precision: str) -> Optional[float]:
    """Returns None if the runtime is missing or refuses, so that the other figures stand."""
    path = Path(request["artefact_dir"], "chain.onnx")
    path.write_bytes(chain.finish())
    name = str(path)
    chained: PeaksRequest = {
        **request,
        "model_path": name,
        "source_path": name,
        "precision": precision,
    }
    try:
        backend = backend_class(runtime)(chained, chain.inputs)
        backend.load()
        return _best_s(partial(backend.infer, chain.inputs), request["span_s"])
    except Exception:
        return None


def _product(
    request: PeaksRequest, runtime: str, precision: str, rows: int, width: int, depth: int
) -> Iterator[Figure]:
    spec = RUNTIMES[runtime]
    settings = RunSettings(request["device"]["kind"], precision, None, {})
    # Some runtimes narrow an fp32 file themselves.
    is_half = spec.variant(settings, "fp32", lambda: None) == "fp16"
    chain = Chain(rows, width, "float16" if is_half else "float32")
    (chain.multiply_in_int8 if precision == "int8" else chain.multiply)(depth)
    best_s = _chain_s(request, chain, runtime, precision)
    if best_s:
        method = f"{rows}x{width} by {width}x{width} products in {spec.title}"
        yield Figure(2 * rows * width**2 * depth / best_s / 1e9, method, precision)


def _cpu_products(request: PeaksRequest) -> Iterator[Figure]:
    import numpy as np

    rows = _CPU_ROWS * request["threads"]
    precision = request["precision"] if request["precision"] in _CPU_WIDTHS else "fp32"
    for runtime in request["runtimes"]:
        # One that lacks the precision would take the fp32 file as it is.
        if precision in RUNTIMES[runtime].precisions["cpu"]:
            yield from _product(
                request, runtime, precision, rows, _CPU_WIDTHS[precision], _CPU_DEPTH
            )
    # Last, because a BLAS's threads go on spinning for a while.
    width = _CPU_WIDTHS["fp32"]
    left, right = np.ones((rows, width), "float32"), np.ones((width, width), "float32")
    best_s = _best_s(partial(np.dot, left, right, left.copy()), request["span_s"])
    method = f"{rows}x{width} by {width}x{width} products in NumPy"
    yield Figure(2 * rows * width**2 / best_s / 1e9, method, "fp32")


def _gpu_products(request: PeaksRequest) -> Iterator[Figure]:
    # ONNX Runtime's CUDA provider has no products of other types that come near the peak.
    if request["precision"] not in ("fp32", "tf32", "fp16"):
        return
    for rows in _GPU_ROWS:
        sizes = rows, _GPU_WIDTH, _GPU_DEPTH
        figures = list(_product(request, REFERENCE_RUNTIME, request["precision"], *sizes))
        yield from figures
        flops = 2 * rows * _GPU_WIDTH**2 * _GPU_DEPTH
        if not figures or flops / figures[0].billions_per_s / 1e9 > _GPU_FULL_S:
            return


def cache_bytes(cpus: Path = _CPUS) -> int:
    """Returns the size of all the caches that this process may use, or 0 if Linux won't say."""
    sizes = {}
    for cpu in os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ():
        for folder in cpus.glob(f"cpu{cpu}/cache/index*"):
            try:
                size_kib = int((folder / "size").read_text().strip().rstrip("K"))
                sizes[folder.name, (folder / "shared_cpu_list").read_text()] = size_kib * 1024
            except (OSError, ValueError):
                continue
    return sum(sizes.values())


def _cpu_copies(request: PeaksRequest) -> Iterator[Figure]:
    import numpy as np

    threads = request["threads"]
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    size_bytes = min(max(4 * cache_bytes(), 64 * _MIB), memory_bytes // 8)
    with ThreadPoolExecutor(threads) as pool:
        # Filled by the threads, so that the pages are spread over their sockets.
        parts = list(pool.map(np.ones, [(2, size_bytes // 16 // threads)] * threads))

        def figure(move: Callable[[Any], object], passes: int, name: str) -> Figure:
            best_s = _best_s(lambda: list(pool.map(move, parts)), request["span_s"])
            method = f"{name} {size_bytes / _MIB:.0f} MiB in NumPy"
            return Figure(passes * sum(part.nbytes for part in parts) / best_s / 1e9, method)

        yield figure(lambda part: np.copyto(part[0], part[1]), 1, "a copy within")
        # Most CPUs read a line before they write it, which costs nothing when it was just read.
        yield figure(lambda part: np.negative(part, part), 2, "rewriting")


def _gpu_copies(request: PeaksRequest) -> Iterator[Figure]:
    chain = Chain(_GPU_COPY_BYTES // 4 // _GPU_WIDTH, _GPU_WIDTH, "float32")
    chain.negate(_GPU_DEPTH)
    best_s = _chain_s({**request, "fusion": "off"}, chain, REFERENCE_RUNTIME, "fp32")
    if best_s:
        # Widening writes the matrix once more, and narrowing reads it.
        moved_bytes = 2 * (_GPU_DEPTH + 1) * _GPU_COPY_BYTES
        library = RUNTIMES[REFERENCE_RUNTIME].title
        method = f"rewriting {_GPU_COPY_BYTES // _MIB} MiB on the GPU in {library}"
        yield Figure(moved_bytes / best_s / 1e9, method)


def peaks(request: PeaksRequest, reply: Reply) -> None:
    reply.update(stage="measuring the peaks")
    on_cpu = request["device"]["kind"] == "cpu"
    copy = max((_cpu_copies if on_cpu else _gpu_copies)(request), default=None)
    product = max((_cpu_products if on_cpu else _gpu_products)(request), default=None)
    reply.update(
        product=product._asdict() if product else None, copy=copy._asdict() if copy else None
    )
