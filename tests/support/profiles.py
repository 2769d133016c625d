"""Builds layer profiles for tests. Their figures are made up."""

from tests.support.documents import document

PEAKS = {"precision": "fp32", "method": "a test", "gflop_per_s": 100, "gb_per_s": 10}


def conv(name, time_ms=1.2, mflops=100, **fields):
    """Returns a convolution layer, which by default runs near the arithmetic peak."""
    return {
        "name": name,
        "op": "Conv",
        "time_ms": time_ms,
        "mflops": mflops,
        "moved_bytes": 1_000_000,
        "source_nodes": [name],
        "shape": "1x64x56x56 * 64x64x3x3 -> 1x64x56x56",
        **fields,
    }


def relu(name, time_ms=0.2, **fields):
    sizes = {"op": "Relu", "moved_bytes": 1_600_000, "shape": "1x64x56x56 -> 1x64x56x56"}
    return conv(name, time_ms, 0.2, **sizes | fields)


def profiled(layers, clock="device", outside_ms=0.1, peaks=PEAKS, **fields):
    latency_ms = sum(layer.get("time_ms") or 0 for layer in layers) + outside_ms
    profile = clock and {"clock": clock, "peaks": peaks}
    defaults = {"model": "testnet", "hardware": "Test box", "samples_ms": [latency_ms]}
    return document(layers=layers, profile=profile, **defaults | fields)
