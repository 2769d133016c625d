"""The samples and environments of a snapshot's results.

They are read when the bundle is built, from the documents as they were sent, which never change.
"""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from benchmarks_site.results.models import Payload
from benchmarks_site.results.packing import unpack

# Not the device's fingerprint, which no page shows either.
_SETTING = (
    *("model", "hardware", "runtime", "options", "runner", "environment", "timed_by"),
    *("placement", "fusion", "tuning", "calibration", "accuracy", "checks"),
)


def _by_result(result_ids: list[str], pick: Callable[[dict[str, Any]], Any]) -> Iterator[bytes]:
    """A JSON object with a line for each result, so that only one is in memory at a time."""
    yield b"{"
    for index, result_id in enumerate(result_ids):
        payload = Payload.objects.get(result__uuid=result_id)
        picked = msgspec.json.encode(pick(unpack(payload.document, payload.samples)))
        yield b'%s\n"%s": %s' % (b"," * bool(index), result_id.encode(), picked)
    yield b"\n}\n"


def samples(result_ids: list[str]) -> Iterator[bytes]:
    return _by_result(result_ids, lambda sent: sent["runs"])


def environments(result_ids: list[str]) -> Iterator[bytes]:
    return _by_result(result_ids, lambda sent: {name: sent.get(name) for name in _SETTING})
