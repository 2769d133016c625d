"""A document's layers and profile, from kernels as the runner's own back ends read them."""

from collections import Counter
from typing import Any

from benchmarks_site.imports.formats.base import Source
from benchmarks_site.results.documents import MAX_LAYERS
from runners.benchmark.profiles.layers import MAX_LAYER_NAME_CHARS, printable
from runners.protocol.result import Layer


def check_layer_count(source: Source, count: int, line: int | None = None) -> None:
    if count > MAX_LAYERS:
        raise source.error(f"a profile can't have more than {MAX_LAYERS:,} layers", line)


def _tidied(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_tidied, value))
    return printable(value[:MAX_LAYER_NAME_CHARS]) if isinstance(value, str) else value


def _layer(kernel: dict[str, Any]) -> dict[str, Any]:
    known = {name: kernel.get(name) for name in Layer.__dataclass_fields__}
    known["time_ms"] = round(kernel["time_ms"], 6)
    return {name: _tidied(value) for name, value in known.items() if value not in (None, [])}


def profile_fields(found: dict[str, Any], target: str | None) -> dict[str, Any]:
    """`found` is as a back end's `profile` returns it. `target` is the place that was asked for."""
    profile = {name: value for name, value in found.items() if name != "kernels" and value}
    fields = {"layers": list(map(_layer, found["kernels"])), "profile": profile}
    # Copies in and out of an accelerator are no fallback.
    places = Counter(kernel["place"] for kernel in found["kernels"] if not kernel.get("role"))
    if target and places:
        return fields | {"placement": {"target": target, "nodes": dict(places)}}
    return fields
