"""Reads optimum-benchmark's benchmark.json, which has a run's configuration and its report."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from benchmarks_site.imports.formats.base import Draft, Source, model_hint
from benchmarks_site.imports.formats.optimum.report import convert_json, nested_json, report_draft

TITLE = "optimum-benchmark run"
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_HUB_NAME = re.compile(r"\w[\w.-]*(?:/[\w.-]+)?")
_NOT_TEXT = re.compile(r"image|object|segment|depth|audio|speech|video")
# Only these are kept, because the rest holds the paths and ports of someone's machine.
_ENVIRONMENT_KEYS = ("cpu", "cpu_count", "system", "machine", "gpu_count")


class _Backend(msgspec.Struct):
    name: str
    version: str | None = None
    model: str | None = None
    task: str | None = None
    device: str | None = None
    device_ids: str | int | None = None
    no_weights: bool | None = None
    intra_op_num_threads: int | None = None
    provider: str | None = None
    torch_dtype: str | None = None
    dtype: str | None = None
    half: bool | None = None
    amp_autocast: bool | None = None
    autocast_enabled: bool | None = None
    torch_compile: bool | None = None
    attn_implementation: str | None = None
    auto_optimization: str | None = None
    quantization_scheme: str | None = None
    auto_quantization: str | None = None
    quantize: str | None = None
    quantization: bool | None = None

    @property
    def quantised_by(self) -> str | bool | None:
        named = self.quantization_scheme or self.auto_quantization or self.quantize
        return named or self.quantization

    @property
    def precision(self) -> str:
        # The dtype covers only what is left in floats, and not what was quantised.
        if self.quantised_by:
            return "unknown"
        if self.amp_autocast or self.autocast_enabled:
            return "mixed"
        stated = "float16" if self.half else self.torch_dtype or self.dtype or ""
        return _PRECISIONS.get(stated.lower(), "unknown")


class _Scenario(msgspec.Struct):
    input_shapes: dict[str, int | None] = {}
    new_tokens: int | None = None
    generate_kwargs: dict[str, Any] = {}
    call_kwargs: dict[str, Any] = {}


class _Config(msgspec.Struct):
    backend: _Backend
    scenario: _Scenario = msgspec.field(default_factory=_Scenario)
    environment: dict[str, Any] = {}


def _drop_empty(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _hardware(config: _Config, device: str) -> dict[str, Any]:
    """Returns the hardware that ran it. The environment lists all GPUs, used or not."""
    if device == "cpu":
        return _drop_empty({"name": " ".join(str(config.environment.get("cpu") or "").split())})
    listed = config.environment.get("gpu")
    names = [str(name) for name in (listed if isinstance(listed, list) else [listed]) if name]
    if not device.startswith("cuda") or not names:
        return {}
    ids = {int(number) for number in re.findall(r"\d{1,4}", str(config.backend.device_ids))}
    used = {name for index, name in enumerate(names) if index in ids} or set(names)
    return _drop_empty({"name": min(used) if len(used) == 1 else None, "units": len(ids) or 1})


def _shape(config: _Config) -> str | None:
    """Returns the input's shape. Old versions list a sequence length even for non-text tasks."""
    shapes = config.scenario.input_shapes
    if all(image := [shapes.get(name) for name in ("num_channels", "height", "width")]):
        return "x".join(map(str, image))
    length = shapes.get("sequence_length")
    is_text = not _NOT_TEXT.search(config.backend.task or "")
    return f"input_ids={length}" if length and is_text else None


def _options(config: _Config) -> dict[str, Any]:
    backend, scenario = config.backend, config.scenario
    return _drop_empty(
        {
            "threads": backend.intra_op_num_threads,
            "provider": backend.provider,
            "compile": backend.torch_compile,
            "attention": backend.attn_implementation,
            "optimization": backend.auto_optimization,
            "quantization": backend.quantised_by,
            "new_tokens": scenario.generate_kwargs.get("max_new_tokens") or scenario.new_tokens,
            "steps": scenario.call_kwargs.get("num_inference_steps"),
        }
    )


def _add_config(draft: Draft, config: _Config) -> None:
    backend, device = config.backend, (config.backend.device or "").lower()
    name = backend.model or ""
    if not _HUB_NAME.fullmatch(name):
        draft.hints |= model_hint(name.rstrip("/\\"))
        name = ""
    draft.fields["environment"] |= {
        key: value.strip() if isinstance(value, str) else value
        for key, value in config.environment.items()
        if value and (key in _ENVIRONMENT_KEYS or key.endswith("_version"))
    }
    # With PyTorch, the inputs are put on the GPU beforehand and CUDA events do the timing.
    gpu_scope = "device" if backend.name == "pytorch" and device.startswith("cuda") else "unknown"
    draft.fields |= _drop_empty(
        {
            "model": _drop_empty(
                {"name": name, "shape": _shape(config), "random_weights": backend.no_weights}
            ),
            "hardware": _hardware(config, device),
            "runtime": _drop_empty(
                {
                    "name": backend.name,
                    "version": backend.version,
                    "settings": _drop_empty({"device": device, "task": backend.task}),
                }
            ),
            "precision": backend.precision,
            "batch": config.scenario.input_shapes.get("batch_size"),
            "options": _options(config),
            "timing_scope": "host" if device == "cpu" else gpu_scope,
        }
    )


def detect(source: Source) -> bool:
    return source.is_json and source.has('"optimum_benchmark.backends')


def read(source: Source) -> Iterator[Draft]:
    stated = nested_json(source)
    if "report" not in stated:
        raise source.no_timings("This is a run's configuration: import its benchmark.json.")
    draft = report_draft(source, convert_json(source, stated["report"], dict[str, Any], "report"))
    _add_config(draft, convert_json(source, stated.get("config"), _Config, "config"))
    yield draft
