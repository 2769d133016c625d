"""Times a plan over 250 configurations."""

import json
import random
import time
import uuid
from statistics import median
from typing import Any
from urllib.parse import urlencode

from bench.site import DIRECT, site_with

CONFIGURATIONS, SAMPLES, ROUNDS, ALLOWED_S = 250, 5000, 5, 1
RATES_PER_S = (10, 1000, 100_000, 1_000_000)
LIMITS_MS = (25, 1000)
# The catalogue has a price for each.
_HARDWARE = ("NVIDIA T4", "NVIDIA L4", "NVIDIA A10G", "NVIDIA A100 SXM4 40GB")


def made_up_result(index: int) -> dict[str, Any]:
    """Returns a result in which one call in 200 stalls, which makes the queue slow to settle."""
    rng, batch = random.Random(index), 2 ** (index % 6)
    typical_ms = rng.uniform(0.5, 4) * batch**0.5
    samples_ms = [
        round(typical_ms * rng.lognormvariate(0, 0.1) * (5 if rng.random() < 0.005 else 1), 3)
        for _ in range(SAMPLES)
    ]
    return {
        "schema_version": 1,
        "id": str(uuid.uuid4()),
        "model": {"name": "planned"},
        "hardware": {"name": _HARDWARE[index % len(_HARDWARE)]},
        "runtime": {"name": "onnxruntime"},
        "precision": "fp32",
        "batch": batch,
        "options": {"threads": index + 1},
        "runs": [{"samples_ms": samples_ms}],
    }


def _fetch(url: str) -> tuple[float, bytes]:
    """Returns the median time of several requests, and the last reply."""
    times_s = []
    for _ in range(ROUNDS):
        start_s = time.monotonic()
        body = DIRECT.open(url).read()
        times_s.append(time.monotonic() - start_s)
    return median(times_s), body


def main() -> None:
    with site_with([made_up_result(index) for index in range(CONFIGURATIONS)]) as url:
        for rate in RATES_PER_S:
            for limit_ms in LIMITS_MS:
                query = urlencode({"model": "planned", "rate": rate, "max_latency_ms": limit_ms})
                api_s, body = _fetch(f"{url}/api/v1/plan/?{query}")
                page_s, _ = _fetch(f"{url}/plan/?{query}")
                sized = len({option["id"] for option in json.loads(body)["options"]})
                print(
                    f"{rate:,} requests/s within {limit_ms:,} ms, {sized} of {CONFIGURATIONS} "
                    f"meet it: {api_s:.2f} s of the {ALLOWED_S} s allowed, and {page_s:.2f} s for "
                    "the page with its plot"
                )
