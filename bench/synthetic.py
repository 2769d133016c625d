"""Makes up results for the benchmarks. They never leave a throwaway site."""

import random
import uuid
from typing import Any

# The catalogue has one kind of price for each.
HARDWARE = ("NVIDIA T4", "NVIDIA A10", "NVIDIA A10G", "NVIDIA A100 SXM4 40GB")
RUNTIMES = ("onnxruntime", "tvm", "openvino")
PRECISIONS = ("fp32", "fp16", "int8")


def made_up_samples_ms(configuration: int, count: int) -> list[float]:
    typical_ms = random.Random(configuration).uniform(0.5, 40)
    return [round(typical_ms * random.lognormvariate(0, 0.05), 4) for _ in range(count)]


def made_up_result(model: str, configuration: int, samples_ms: list[float]) -> dict[str, Any]:
    """Returns a result document. Each number gives a different configuration."""
    return {
        "schema_version": 1,
        "id": str(uuid.uuid4()),
        "model": {"name": model, "shape": "3x224x224"},
        "hardware": {"name": HARDWARE[configuration % 4]},
        "runtime": {"name": RUNTIMES[configuration // 4 % 3], "version": "1.0"},
        "precision": PRECISIONS[configuration // 12 % 3],
        "batch": 2 ** (configuration // 36 % 7),
        "options": {"threads": configuration // 252 + 1},
        "runs": [{"samples_ms": samples_ms}],
    }
