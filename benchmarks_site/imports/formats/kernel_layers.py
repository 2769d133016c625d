"""Converts kernels, as the runner's profilers report them, into a document's layers and profile."""

from collections import Counter
from typing import Any

from benchmarks_site.imports.formats.base import Source
from benchmarks_site.results.documents import MAX_LAYERS
from runners.benchmark.profiles.layers import MAX_LAYER_NAME_CHARS, printable
from runners.protocol.result import Layer


def check_layer_count(source: Source, count: int, line: int | None = None) -> None:
    if count > MAX_LAYERS:
        raise source.error(f"a profile can't have more than {MAX_LAYERS:,} layers", line)


def _printable_value(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_printable_value, value))
    return printable(value[:MAX_LAYER_NAME_CHARS]) if isinstance(value, str) else value


def _layer(kernel: dict[str, Any]) -> dict[str, Any]:
    known = {name: kernel.get(name) for name in Layer.__dataclass_fields__}
    known["time_ms"] = round(kernel["time_ms"], 6)
    return {
        name: _printable_value(value) for name, value in known.items() if value not in (None, [])
    }


def profile_fields(raw_profile: dict[str, Any], target: str | None) -> dict[str, Any]:
    """Returns a document's `layers` and `profile`, and its `placement` if there is a target.

    `raw_profile` is what a back end's `profile` returns. `target` is the device that the run
    asked for.
    """
    profile = {name: value for name, value in raw_profile.items() if name != "kernels" and value}
    fields = {"layers": list(map(_layer, raw_profile["kernels"])), "profile": profile}
    # Copies to and from an accelerator don't count as a fallback to the CPU.
    places = Counter(kernel["place"] for kernel in raw_profile["kernels"] if not kernel.get("role"))
    if target and places:
        return fields | {"placement": {"target": target, "nodes": dict(places)}}
    return fields
