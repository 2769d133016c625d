"""Reads each new result's document once, and keeps the timings and versions for its history."""

import logging
import zlib
from statistics import geometric_mean, median_low

import msgspec

from benchmarks_site.catalog.names import runtime_name
from benchmarks_site.core.database import exclusive_transaction
from benchmarks_site.history.models import Observation, Progress
from benchmarks_site.results.documents import unpack
from benchmarks_site.results.models import Payload, Result
from benchmarks_site.results.statistics import median_interval_ms
from runners.protocol.result import MAX_NAME_CHARS, ResultDocument
from runners.worker.runtimes import RUNTIMES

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
    **{key: label for spec in RUNTIMES.values() for key, label in spec.build_labels.items()},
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


BATCH_RESULTS, _BATCH_SAMPLES = 200, 1_000_000
log = logging.getLogger(__name__)


def _observe(payload: Payload) -> Observation:
    seen = Observation(result_id=payload.pk)
    try:
        document = msgspec.convert(unpack(payload.document, payload.samples), ResultDocument)
    except (ValueError, zlib.error) as error:
        # One damaged row must not hold up every result after it.
        log.error("The document of result %s can't be read: %s", payload.result, error)
        return seen
    seen.software = list(software_of(document).items())
    seen.medians_ms = [median_low(run.samples_ms) for run in document.runs]
    if seen.medians_ms:
        seen.typical_ms = geometric_mean(seen.medians_ms)
    interval_ms = median_interval_ms([[median_ms] for median_ms in seen.medians_ms])
    seen.low_ms, seen.high_ms = interval_ms or (None, None)
    return seen


def observe_batch() -> bool:
    """Returns whether there was anything new.

    Results get their ids under the writers' lock, which lasts until they commit. So ids become
    visible in order, on PostgreSQL too, and nothing can turn up behind the last one seen.
    """
    start_id = last_id = Progress.objects.values_list("last_result_id", flat=True).first() or 0
    new = Result.objects.filter(pk__gt=start_id).order_by("pk")[:BATCH_RESULTS]
    wanted, sample_total = [], 0
    for pk, shipped, origin, samples in new.values_list("pk", "shipped", "origin", "sample_count"):
        last_id = pk
        if not shipped and origin != Result.Origin.ESTIMATED:
            wanted.append(pk)
            sample_total += samples or 0
        if sample_total >= _BATCH_SAMPLES:
            break
    if last_id == start_id:
        return False
    observations = list(map(_observe, Payload.objects.filter(pk__in=wanted)))
    with exclusive_transaction():
        Progress.objects.get_or_create(pk=1, defaults={"last_result_id": 0})
        # Unless another worker has done this batch meanwhile.
        if Progress.objects.filter(last_result_id=start_id).update(last_result_id=last_id):
            Observation.objects.bulk_create(observations)
    return True
