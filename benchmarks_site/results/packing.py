"""How a document is stored: its samples as little-endian float64, and the rest as zlib JSON.

In the stored JSON, each run's `samples_ms` is replaced by how many there are.
"""

import hashlib
import zlib
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmarks_site.results.documents import Decoded

_SAMPLE = np.dtype("<f8")


@dataclass(frozen=True)
class Packed:
    document: bytes
    samples_ms: NDArray[np.float64]
    # The same for the same content, whatever its spacing and order of fields.
    sha256: str


def pack(decoded: Decoded) -> Packed:
    runs_ms = [np.array(run.samples_ms, _SAMPLE) for run in decoded.document.runs]
    samples_ms = np.concatenate(runs_ms) if runs_ms else np.empty(0, _SAMPLE)
    runs = [{**run, "samples_ms": len(run["samples_ms"])} for run in decoded.sent.get("runs", [])]
    text = msgspec.json.encode({**decoded.sent, "runs": runs}, order="sorted")
    digest = hashlib.sha256(text + samples_ms.tobytes()).hexdigest()
    return Packed(zlib.compress(text), samples_ms, digest)


def unpack_samples(samples: bytes | memoryview) -> NDArray[np.float64]:
    return np.frombuffer(samples, _SAMPLE)


def unpack(document: bytes | memoryview, samples: bytes | memoryview) -> dict[str, Any]:
    sent: dict[str, Any] = msgspec.json.decode(zlib.decompress(document))
    samples_ms, start = unpack_samples(samples), 0
    for run in sent["runs"]:
        end = start + run["samples_ms"]
        run["samples_ms"], start = samples_ms[start:end].tolist(), end
    return sent
