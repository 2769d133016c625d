"""Checks uploaded result documents, and packs them for storage.

A document's samples are stored as little-endian float64, and the rest as zlib JSON. In that JSON,
each run's `samples_ms` is replaced by the number of its samples.
"""

import hashlib
import math
import struct
import zlib
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmarks_site.core.errors import RequestError
from benchmarks_site.core.json_checks import check_storable, with_field_first
from benchmarks_site.results.models import EXTRA_METRICS
from runners.protocol.result import (
    MAX_FIGURE,
    MIN_FIGURE,
    SCHEMA_VERSION,
    PausedCall,
    ResultDocument,
)

MAX_LAYERS = 100_000
_CHOICES = {
    name: get_args(kind)
    for name, hint in get_type_hints(ResultDocument).items()
    for kind in (hint, *get_args(hint))
    if get_origin(kind) is Literal
}


class DocumentError(RequestError, ValueError):
    """The message names the field and what is wrong with it."""


@dataclass(frozen=True)
class CheckedDocument:
    """A result document that has passed every check, beside the JSON that it was read from."""

    document: ResultDocument
    # As it was sent, with any fields that this version does not know.
    sent: dict[str, Any]


def _check_options(document: ResultDocument) -> None:
    for name, value in document.options.items():
        # JSON would store it as null, which is no option's value.
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"options.{name} is {value}, but must be finite")


def _check_metrics(sent: dict[str, Any]) -> None:
    for metric in EXTRA_METRICS:
        value = sent.get(metric.name)
        is_figure = type(value) in (int, float) and MIN_FIGURE <= sent[metric.name] <= MAX_FIGURE
        if value is not None and not is_figure:
            raise ValueError(
                f"{metric.name} is {repr(value)[:60]}, but must be a finite number above zero "
                f"({MIN_FIGURE:g} to {MAX_FIGURE:g})"
            )


def _check_layers(layers: object) -> None:
    if isinstance(layers, list) and len(layers) > MAX_LAYERS:
        raise ValueError(f"there are more than {MAX_LAYERS:,} layers")


def decode_document(sent: object) -> CheckedDocument:
    if not isinstance(sent, dict):
        raise DocumentError("A result must be a JSON object")
    version = sent.get("schema_version", SCHEMA_VERSION)
    if version != SCHEMA_VERSION:
        raise DocumentError(
            f"schema_version is {repr(version)[:20]}, but this site reads version {SCHEMA_VERSION}"
        )
    try:
        _check_layers(sent.get("layers"))
        check_storable(sent)
        document = msgspec.convert(sent, ResultDocument)
        _check_options(document)
        _check_metrics(sent)
        return CheckedDocument(document, sent)
    except ValueError as error:
        message = with_field_first(error)
        path = message.partition(": ")[0]
        if path in _CHOICES and isinstance(sent.get(path), str):
            message += f". Use one of: {', '.join(_CHOICES[path])}"
        raise DocumentError(message) from None


def decode_documents(sent: object) -> list[CheckedDocument]:
    """One document, or an array of them."""
    if not isinstance(sent, list):
        return [decode_document(sent)]
    if not sent:
        raise DocumentError("The array holds no result")
    decoded = []
    for index, item in enumerate(sent):
        try:
            decoded.append(decode_document(item))
        except DocumentError as error:
            raise DocumentError(f"Item {index} of the array: {error}") from None
    return decoded


_SAMPLE = np.dtype("<f8")


def _compress(text: bytes) -> bytes:
    # Setting up zlib's usual tables takes longer than compressing a short document.
    sizes = (10, 3) if len(text) <= 2**10 else (zlib.MAX_WBITS, zlib.DEF_MEM_LEVEL)
    compressor = zlib.compressobj(zlib.Z_DEFAULT_COMPRESSION, zlib.DEFLATED, *sizes)
    return compressor.compress(text) + compressor.flush()


def pack(decoded: CheckedDocument) -> tuple[bytes, bytes, str]:
    """Returns the stored JSON, the samples, and a hash that ignores spacing and field order."""
    # struct takes a list of floats three times as fast as NumPy does.
    runs_ms = (run.samples_ms for run in decoded.document.runs)
    samples = b"".join(struct.pack(f"<{len(run_ms)}d", *run_ms) for run_ms in runs_ms)
    runs = [{**run, "samples_ms": len(run["samples_ms"])} for run in decoded.sent.get("runs", [])]
    text = msgspec.json.encode({**decoded.sent, "runs": runs}, order="sorted")
    digest = hashlib.sha256(text + samples).hexdigest()
    return _compress(text), samples, digest


def unpack_samples(samples: bytes | memoryview) -> NDArray[np.float64]:
    return np.frombuffer(samples, _SAMPLE)


class _RunsPauses(msgspec.Struct):
    paused_calls: list[PausedCall] = []


class _DocumentsPauses(msgspec.Struct):
    runs: list[_RunsPauses]


def unpack_paused_calls(document: bytes | memoryview) -> list[PausedCall]:
    """Returns those of every run, without building the rest of the document."""
    runs = msgspec.json.decode(zlib.decompress(document), type=_DocumentsPauses).runs
    return [call for run in runs for call in run.paused_calls]


def unpack(document: bytes | memoryview, samples: bytes | memoryview) -> dict[str, Any]:
    sent: dict[str, Any] = msgspec.json.decode(zlib.decompress(document))
    samples_ms, start = unpack_samples(samples), 0
    for run in sent["runs"]:
        end = start + run["samples_ms"]
        run["samples_ms"], start = samples_ms[start:end].tolist(), end
    return sent
